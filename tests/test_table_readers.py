import csv
import datetime
import decimal
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, encode, photo
from hypothesis import given
from hypothesis import strategies as st
from stored_data import reading, rows

from raypipe import fn, types
from raypipe.errors import GraphError, OperatorError
from raypipe.formats import lines


def parquet(path, *tables, **options):
    for number, columns in enumerate(tables):
        pq.write_table(pa.table(columns), path / f"{number}.parquet", **options)
    return path


def test_every_type_of_column(tmp_path):
    tensors, picture = np.arange(12, dtype=np.float16).reshape(2, 2, 3), encode(photo(9, 12))
    columns = {
        "small": (pa.array([1, -2], pa.int8()), np.int8, [1, -2]),
        "huge": (pa.array([2**64 - 1, 0], pa.uint64()), np.uint64, [2**64 - 1, 0]),
        "truth": ([True, False], bool, [True, False]),
        "words": (["é", ""], np.uint8, ["é", ""]),
        "category": (pa.array(["a", "a"]).dictionary_encode(), np.uint8, ["a", "a"]),
        "fixed": (pa.array([b"ab", b"cd"], pa.binary(2)), np.uint8, [b"ab", b"cd"]),
        "list": ([[1, 2, 3], []], np.int64, [[1, 2, 3], []]),
        "boxes": (pa.array([[[1, 2]], [[3, 4], [5, 6]]], pa.list_(pa.list_(pa.int32(), 2))), np.int32, None),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), np.float16, tensors.tolist()),
        "ragged": ([{"data": [1.0, 2.0], "shape": [2, 1]}, {"data": [], "shape": [0, 1]}], float, [[[1], [2]], []]),
        "image": ([{"bytes": picture, "path": None}] * 2, np.uint8, [picture] * 2),
        "day": ([datetime.date(1970, 1, 3)] * 2, np.int32, [2, 2]),
    }
    parquet(tmp_path, {name: stored for name, (stored, _, _) in columns.items()})
    step = reading(lambda: fn.readers.parquet(tmp_path), 2).run()
    assert {name: types.to_numpy_type(batch.dtype) for name, batch in step.items()} == {
        name: dtype for name, (_, dtype, _) in columns.items()
    }
    assert rows(lambda: fn.readers.parquet(tmp_path)) == [
        expected or stored.to_pylist() for stored, _, expected in columns.values()
    ]
    (decoded,) = reading(lambda: fn.decoders.image(fn.readers.parquet(tmp_path, columns=["image"])), 2).run()
    assert decoded.shape() == [(9, 12, 3)] * 2


def test_written_images_come_back_with_their_layout(photos, tmp_path):
    def graph():
        return {"image": fn.crop_mirror_normalize(fn.decoders.image(fn.readers.file(file_root=photos)[0]))}

    reading(graph, 22).write_parquet(tmp_path, progress=False)
    ((written,), (read,)) = (reading(one, 22).run().values() for one in (graph, lambda: fn.readers.parquet(tmp_path)))
    assert read.layout() == "CHW"
    assert_same(list(read), list(written))


def test_fields_of_structs(tmp_path):
    parquet(tmp_path, {"meta": [{"size": {"w": 3, "h": 4}, "tags": ["x"]}], "a.b": [1]})
    assert rows(lambda: fn.readers.parquet(tmp_path, columns=["meta.size.h", "a.b"])) == [[4], [1]]
    with pytest.raises(GraphError, match=r"one of its fields, \['size', 'tags'\]"):
        reading(lambda: fn.readers.parquet(tmp_path, columns="meta")).build()


def test_files_that_differ_in_order_nullability_and_encoding(tmp_path):
    strict = pa.schema([pa.field("y", pa.large_string(), False), pa.field("x", pa.int64(), False)])
    parquet(tmp_path, {"x": [1] * 200, "y": ["a"] * 200, "more": [0] * 200})
    pq.write_table(pa.table({"y": ["b"], "x": [2]}, strict), tmp_path / "1.parquet", use_dictionary=False)
    found = rows(lambda: fn.readers.parquet(tmp_path, columns=["x", "y"], random_shuffle=True))
    assert sorted(zip(*found, strict=True)) == [(1, "a")] * 200 + [(2, "b")]


def test_columns_that_are_absent_or_of_another_type(tmp_path):
    parquet(tmp_path, {"label": pa.array([1], pa.int32()), "x": [1]}, {"label": [2], "price": [decimal.Decimal("1.5")]})
    for column, message in [
        ("lable", r"0.parquet has no column 'lable'. Did you mean 'label'.*\['label: int32', 'x: int64'\]"),
        ("x", "1.parquet has no column 'x'"),
        ("label", "(?=.*int32 in .*0.parquet)(?=.*int64 in .*1.parquet).*dtypes"),
    ]:
        with pytest.raises(GraphError, match=message):
            rows(lambda column=column: fn.readers.parquet(tmp_path, columns=[column]))
    assert rows(lambda: fn.readers.parquet(tmp_path, columns="label", dtypes={"label": types.INT16})) == [[1, 2]]
    with pytest.raises(GraphError, match="dtypes"):
        rows(lambda: fn.readers.parquet(tmp_path / "1.parquet"))
    assert rows(lambda: fn.readers.parquet(tmp_path / "1.parquet", dtypes={"price": float})) == [[2], [1.5]]


@pytest.mark.parametrize(
    ("values", "fill", "filled"),
    [
        ([2**62 + 1, None], -1, -1),
        ([0.5, None], 0, 0.0),
        (["a", None], "", ""),
        ([[1], [2, None]], 9, [2, 9]),
        ([[1], None], 9, []),
        ([{"bytes": b"a", "path": "a"}, {"bytes": None, "path": "b"}], b"", b""),
    ],
)
def test_a_null_is_a_bad_sample_unless_it_is_filled(values, fill, filled, tmp_path):
    parquet(tmp_path, {"x": values})
    first = b"a" if isinstance(values[0], dict) else values[0]
    with pytest.raises(OperatorError, match=r"0.parquet, row 1: column 'x': it is null"):
        rows(lambda: fn.readers.parquet(tmp_path))
    with pytest.warns(match="row 1"):
        assert rows(lambda: fn.readers.parquet(tmp_path), on_error="skip") == [[first]]
    assert rows(lambda: fn.readers.parquet(tmp_path, fill={"x": fill})) == [[first, filled]]


def test_values_that_would_change_are_refused(tmp_path):
    parquet(tmp_path, {"x": [300, None], "jagged": [[[1], [2, 3]], [[4]]]})
    with pytest.raises(GraphError, match="truncated"):
        rows(lambda: fn.readers.parquet(tmp_path, columns="x", fill={"x": 0.5}))
    with pytest.raises(OperatorError, match="300"):
        rows(lambda: fn.readers.parquet(tmp_path, columns="x", dtypes={"x": np.uint8}))
    with pytest.raises(OperatorError, match="row 0: column 'jagged': its inner lists differ"):
        rows(lambda: fn.readers.parquet(tmp_path, columns="jagged"))


def test_a_delivered_batch_is_the_consumers_own(tmp_path):
    pipe = reading(lambda: fn.readers.parquet(parquet(tmp_path, {"x": [1, 2], "y": [b"a", b"b"]})), 2)
    for batch in pipe.run().values():
        batch.as_array()[:] = 0
    for _ in range(200):
        assert [batch.to_arrow().to_pylist() for batch in pipe.run().values()] == [[1, 2], [b"a", b"b"]]


def test_real_parquet_files(real_data):
    compared = 0
    for path in sorted((real_data / "parquet").iterdir()):
        table = pq.read_table(path)
        for name in table.column_names:
            kind, values = table[name].type, table[name].to_pylist()
            if pa.types.is_nested(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
                continue
            fill = {name: next(value for value in values if value is not None)}
            (found,) = rows(lambda p=path, n=name, fill=fill: fn.readers.parquet(p, columns=[n], fill=fill))
            np.testing.assert_equal(found, [fill[name] if value is None else value for value in values])
            compared += 1
    assert compared > 40
    lists = real_data / "parquet/list_columns.parquet"
    found = rows(lambda: fn.readers.parquet(lists, columns="int64_list", fill={"int64_list": 0}))
    assert found == [[[1, 2, 3], [0, 1], [4]]]


def from_text(reader, folder, text, **arguments):
    (folder / "data").write_bytes(text if isinstance(text, bytes) else text.encode())
    return rows(lambda: reader(folder / "data", **arguments))


@pytest.mark.parametrize("columns", [None, ["file name", "label", "score"]])
@pytest.mark.parametrize(
    "text",
    [
        "file name,label,score\nmy cat.jpg,3,0.5\né.jpg,-1,2\n",
        "\ufefffile name,label,score\r\nmy cat.jpg,3,0.5\r\né.jpg,-1,2",
        "file name\tlabel\tscore\rmy cat.jpg\t3\t.5\r\ré.jpg\t-1\t2e0\r",
        '"file name";"label";"score";\n"my cat.jpg";"+3";"0.5";\n;;;\n"é.jpg";"-1";"2";\n',
        "Photos, 2024\n\nFile Name, Label, Score\nmy cat.jpg, 3, 0.5\n \né.jpg, -1, 2\n\n",
        "sep=|\nPhotos||\nfile name|label|score\nmy cat.jpg|3|0.5|\né.jpg|-1|2|\n",
    ],
)
def test_csv_as_people_save_it(text, columns, tmp_path):
    assert from_text(fn.readers.csv, tmp_path, text, columns=columns) == [["my cat.jpg", "é.jpg"], [3, -1], [0.5, 2]]


def test_csv_cells_lose_nothing(tmp_path):
    text = 'zip,id,day,ok,note,inches\n007,12345678901234567890,2024-01-02,TRUE,NA,5" disk\n12,1,2024-01-03,false,,7\n'
    assert from_text(fn.readers.csv, tmp_path, text) == [
        ["007", "12"],
        ["12345678901234567890", "1"],
        ["2024-01-02", "2024-01-03"],
        [True, False],
        ["NA", ""],
        ['5" disk', "7"],
    ]
    assert from_text(fn.readers.csv, tmp_path, text, columns="zip", dtypes={"zip": np.int32}) == [[7, 12]]
    assert from_text(fn.readers.csv, tmp_path, "a;b\n1,5;NA\n2;3\n", decimal=",", fill={"b": -1}) == [[1.5, 2], [-1, 3]]
    assert from_text(fn.readers.csv, tmp_path, "word,n\nthe,9\ntotal,2\n") == [["the", "total"], [9, 2]]
    assert from_text(fn.readers.csv, tmp_path, "1,2\n3,4\n", names=["a", "b"]) == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3\n4,5\n", "line 4 has 1 field"),
        ("a,b\n1,2,3\n4,5\n6,7\n", "line 2 has 3 field"),
        ('a,b\n"x\ny",2\nz,3\nTotal,five\n', "line 5 of .* has 'five'"),
        ('a,b\n1,"1,234"\n2,5\n', "line 2 of .* has '1,234'.*decimal"),
        ('a,b\n1,2\n"3,4\n5,6\n', "quote that opens in the record on line 3"),
        ("a,b\nx,2\ny,3.5\nTotal,5.5\n", "line 4 is a total"),
        ("a,c\n1,2\n", r"no column 'b'.*\['a', 'c'\]"),
        ("a,b,b\n1,2,3\n", "more than one column 'b'"),
        ("1,2\n3,4\n", "not a header"),
        ("a,b\n1,2\né,3\n".encode("latin-1"), "line 3 is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
        ("", "no header"),
    ],
)
def test_what_is_wrong_with_a_csv_file(text, message, tmp_path):
    with pytest.raises(GraphError, match=message):
        from_text(fn.readers.csv, tmp_path, text, columns=["a", "b"])


@given(st.lists(st.tuples(st.text('ab,;" \r\né'), st.integers(-(10**17), 10**17)), min_size=1), st.integers(1, 40))
def test_csv_is_cut_only_between_records(tmp_path_factory, table, chunk_bytes):
    text, folder = io.StringIO(), tmp_path_factory.mktemp("csv")
    csv.writer(text).writerows([("words", "number"), *table])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
        found = from_text(fn.readers.csv, folder, text.getvalue(), columns=["words", "number"])
    assert list(zip(*found, strict=True)) == table


def test_a_real_csv_file(real_data):
    path = real_data / "tables/penguins_processed.csv"
    with path.open() as file:
        expected = [list(map(float, column[1:])) for column in zip(*csv.reader(file), strict=True)]
    assert rows(lambda: fn.readers.csv(path)) == expected


@pytest.mark.parametrize("chunk_bytes", [8, 1 << 20])
def test_json_lines(chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    items = [
        {"day": "2024-01-02", "n": 2**62 + 1, "x": 1, "box": [], "meta": {"w": 1}, "junk": 1},
        {"junk": "mixed", "meta": {"w": 2}, "box": [[1, 2.5]], "x": 0.5, "n": 2, "day": "2024-01-03", "rare": True},
    ]
    text = "\ufeff" + "\r\n \r\n".join(map(json.dumps, items))
    columns = ["day", "n", "x", "box", "meta.w", "rare"]
    assert from_text(fn.readers.jsonl, tmp_path, text, columns=columns, fill={"rare": False}) == [
        ["2024-01-02", "2024-01-03"],
        [2**62 + 1, 2],
        [1.0, 0.5],
        [[], [[1.0, 2.5]]],
        [1, 2],
        [False, True],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n\n{"a": 2\n', "line 3 is not one JSON object"),
        ('{"a": 1}\n{"a": 2} {"a": 3}\n', "line 2 is not one JSON object"),
        ('[{"a": 1}]\n', "line 1 is not one JSON object"),
        ('{"a": 1}\n{"a": "two"}\n', "line 2 does not fit"),
        ('{"b": 1}\n{"c": 1}\n', r"no column 'a'.*\['b', 'c'\]"),
    ],
)
def test_what_is_wrong_with_json_lines(text, message, tmp_path):
    with pytest.raises(GraphError, match=message):
        from_text(fn.readers.jsonl, tmp_path, text, columns=["a"])
