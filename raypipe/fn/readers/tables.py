"""`fn.readers.parquet`, `fn.readers.csv` and `fn.readers.jsonl`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe import types
from raypipe.batch import tables
from raypipe.batch.column import Column, Ints
from raypipe.errors import did_you_mean
from raypipe.fn.readers.stored import Paths, StoredReader, path_first
from raypipe.fn.readers.windows import InSequence, ReadRows, take_from_windows
from raypipe.formats import delimited, json_lines, lines
from raypipe.formats import parquet as parquet_files
from raypipe.formats.contents import COMPRESSED_SUFFIXES, Contents
from raypipe.formats.indexes import Index
from raypipe.formats.storage import StoredFile
from raypipe.graph.call import Call
from raypipe.graph.operator import operator

_TEXT = "str"


@operator()
class TableReader(StoredReader):
    path: Paths
    columns: str | Sequence[str] | None = None
    dtypes: Mapping[str, Any] | None = None
    fill: Mapping[str, Any] | None = None

    def column_names(self, file: StoredFile) -> list[str]:
        raise NotImplementedError

    def open_block(self, block: int) -> ReadRows:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        self.output_names = None
        if self.columns is None:
            with self.problems_reported():
                self.columns = self.output_names = self.column_names(self.find(self.path, self.filesystem)[0])
        self.wanted = [self.columns] if isinstance(self.columns, str) else list(self.columns or ())
        self.columns = list(self.wanted)
        if not self.wanted or len(set(self.wanted)) < len(self.wanted):
            self.fail(f"there must be at least one column, and none twice, but there are {self.wanted}.")
        for name in {*(self.dtypes or ()), *(self.fill or ())}.difference(self.wanted):
            self.fail(f"{name!r} is not one of the columns that are read, {self.wanted}.")
        if self.dtypes:  # by name, so that the graph can be stored
            self.dtypes = {name: _type_name(dtype) for name, dtype in self.dtypes.items()}

    @property
    def output_count(self) -> int:
        return len(self.wanted)

    def asked_type(self, name: str) -> pa.DataType | None:
        asked = (self.dtypes or {}).get(name)
        return asked and (pa.large_string() if asked == _TEXT else pa.from_numpy_dtype(np.dtype(asked)))

    def set_types(self, schemas: Mapping[str, pa.Schema], names: Sequence[str] = ()) -> None:
        """From each file's schema. They may differ in order, in nullability and in how they store a type."""
        firsts: dict[str, str] = {}
        for path, schema in schemas.items():
            firsts.setdefault(schema.to_string(), path)
        empty = {path: pa.Table.from_batches([], schemas[path]) for path in firsts.values()}
        notes = {field.name: field.metadata or {} for field in next(iter(schemas.values()))}
        self._layouts = {name: own[b"layout"].decode() for name, own in notes.items() if b"layout" in own}
        self.types = [self._type_of(name, empty, names) for name in self.wanted]
        self._numbers = tables.Numbers(dict(zip(self.wanted, self.types, strict=True)))
        for name, kind in zip(self.wanted, self.types, strict=True):
            if name in (self.fill or ()) and not pa.types.is_nested(kind) and not hasattr(kind, "storage_type"):
                pa.scalar((self.fill or {})[name]).cast(kind)

    def _type_of(self, name: str, empty: Mapping[str, pa.Table], names: Sequence[str]) -> pa.DataType:
        found, asked = {}, self.asked_type(name)
        for path, table in empty.items():
            if (column := tables.select(table, name)) is None:
                there = list(names) or [f"{own.name}: {own.type}" for own in table.schema]
                hint = did_you_mean(name, names or table.column_names)
                raise ValueError(f"{path} has no column {name!r}.{hint} Its columns are {there}")
            try:
                is_decimal = asked and pa.types.is_decimal(column.type)
                kind = asked if is_decimal else tables.plain_type(column.type)
            except TypeError as error:
                advice = " Give it a type with `dtypes`." if pa.types.is_decimal(column.type) else ""
                raise ValueError(f"column {name!r} of {path} cannot be read: {error}{advice}") from None
            found[tables.with_elements(kind, asked) if asked else kind] = path
        if len(found) > 1:
            found.pop(pa.null(), None)
        if len(found) > 1:
            kinds = " and ".join(f"{kind} in {path}" for kind, path in found.items())
            raise ValueError(f"column {name!r} is {kinds}. Choose one type with `dtypes`")
        (kind,) = found
        fill = (self.fill or {}).get(name)
        return tables.plain_type(pa.scalar(fill).type) if pa.types.is_null(kind) else kind

    def typed(self, table: pa.Table, dictionaries: Sequence[bool] = ()) -> pa.Table:
        """As a window holds it: a column with each row's numbers side by side, and then the other columns."""
        as_dictionary = dictionaries or [False] * len(self.wanted)
        selected = (tables.select(table, name) for name in self.wanted)
        columns = dict(zip(self.wanted, map(tables.cast, selected, self.types, as_dictionary), strict=True))
        numbers = self._numbers.pack(len(table), columns, self.fill or {})
        others = [column for name, column in columns.items() if name not in self._numbers.names]
        return pa.table([numbers, *others], list(map(str, range(len(others) + 1))))

    def run(self, call: Call) -> Sequence[Column]:
        numbers, *others = (column.chunk(0) for column in take_from_windows(self, self.open_block, call).columns)

        def reject(name: str, rows: NDArray[np.bool_], problem: str) -> None:
            for row in np.flatnonzero(rows).tolist():
                call.reject(row, f"column {name!r}: {problem}.")

        columns = self._numbers.unpack(numbers, reject)
        for name, array in zip([name for name in self.wanted if name not in columns], others, strict=True):
            column = tables.to_column(array, (self.fill or {}).get(name), partial(reject, name))
            layout = self._layouts.get(name, "")  # as `write_parquet` notes it
            columns[name] = replace(column, layout=layout) if layout and len(layout) == column.ndim else column
        if call.rejections or pa.large_binary() in self.types:  # names would cost more than the numbers do
            call.sample_names = self.sample_names(call.keys % self.size)
        call.stop_if_rejected()
        return [columns[name] for name in self.wanted]


@operator("readers.parquet")
class Parquet(TableReader):
    """Read columns of Parquet files: numbers, text, bytes, lists, tensors and Hugging Face's images and audio.

    `path` is a file, a folder, a pattern or a list of them. `columns` gives a node for each, and without it there
    is a dict of all; `"a.b"` is a field of a struct. A null is a bad sample unless `fill` has a value for its
    column. `dtypes` converts columns. Shuffling permutes the row groups, and mixes `window_bytes` at a time.
    """

    suffixes = (".parquet", ".parq", ".pq")

    def column_names(self, file: StoredFile) -> list[str]:
        return parquet_files.schema_of(file).names

    def load(self) -> Ints:
        indexes = self.indexes(partial(parquet_files.index, columns=self.wanted), self.wanted)
        self.set_types({file.path: _schema(index) for file, index in zip(self.files, indexes, strict=True)})
        repetitive = {path for index in indexes for path in index["repetitive"].tolist()}
        self._dictionaries = {path for name in self.wanted for path in (name, f"{name}.bytes") if path in repetitive}
        groups = np.concatenate([_numbered(number, index["groups"]) for number, index in enumerate(indexes)])
        self._groups = groups[groups[:, 2] > 0]
        self.read_in_blocks(self._groups[:, 2], self._groups[:, 3])
        return np.array([index["groups"][:, 0].sum() for index in indexes])

    def open_block(self, block: int) -> ReadRows:
        file, group, rows, _ = self._groups[block].tolist()
        kept = [
            kind in (pa.large_string(), pa.large_binary())
            and not self._dictionaries.isdisjoint((name, f"{name}.bytes"))
            for name, kind in zip(self.wanted, self.types, strict=True)
        ]

        def begin(wanted: int) -> Iterator[pa.Table]:
            arguments = group, self.wanted, list(self._dictionaries), None if wanted == rows else wanted
            return (self.typed(table, kept) for table in parquet_files.read_group(self.files[file], *arguments))

        return InSequence(begin)


@operator()
class TextReader(TableReader):
    def parse(self, file: int, data: NDArray[np.uint8]) -> pa.Table:
        raise NotImplementedError

    def set_chunks(self, indexes: Sequence[Index]) -> Ints:
        """Each chunk of a plain file is a block. A compressed file is one block."""
        self._compressions = [str(index["compression"]) for index in indexes]
        self._chunks = np.concatenate([_numbered(number, index["chunks"]) for number, index in enumerate(indexes)])
        file, number, _, size, rows = self._chunks.T
        starts = np.flatnonzero((number == 0) | (np.array(self._compressions)[file] == ""))
        self._block_bounds = np.append(starts, len(file))
        if len(starts):
            self.read_in_blocks(np.add.reduceat(rows, starts), np.add.reduceat(size, starts))
        return np.array([index["chunks"][:, 2].sum() for index in indexes])

    def open_block(self, block: int) -> ReadRows:
        chunks = self._chunks[self._block_bounds[block] : self._block_bounds[block + 1]].tolist()

        def begin(wanted: int) -> Iterator[pa.Table]:
            contents = Contents(self.files[chunks[0][0]], self._compressions[chunks[0][0]])
            for file, _, offset, size, rows in chunks:
                if len(table := self.parse(file, contents.view(offset, size)[:size])) != rows:
                    raise contents.file.changed()
                yield self.typed(table)

        return InSequence(begin)


@operator("readers.csv")
class Csv(TextReader):
    """Read columns of CSV files, as `parquet` does. They are UTF-8, and may be compressed.

    The header line and the `delimiter` are found from the columns' names; `names` stands in for a missing header.
    A column is INT64, FLOAT64 or BOOL if all its cells are, and else text. `decimal=","` reads 1,5 as a number.
    """

    delimiter: str | None = None
    decimal: str = "."
    names: Sequence[str] = ()

    suffixes = tuple(plain + more for plain in (".csv", ".tsv") for more in COMPRESSED_SUFFIXES)

    def check(self) -> None:
        if self.decimal not in (".", ",") or (self.delimiter is not None and len(self.delimiter.encode()) != 1):
            self.fail("`decimal` is '.' or ',', and `delimiter` is one ASCII character.")
        super().check()

    def column_names(self, file: StoredFile) -> list[str]:
        header = delimited.Dialect.find(lines.open_text(file), (), self.delimiter, self.names).header
        return [name for name in header if name]

    def load(self) -> Ints:
        settings = {"columns": self.wanted, "delimiter": self.delimiter, "names": self.names, "decimal": self.decimal}
        indexes = self.indexes(partial(delimited.index, **settings), settings)  # type: ignore[arg-type]
        facts = [json.loads(str(index["facts"])) for index in indexes]
        self._dialects = [delimited.Dialect(**fact["dialect"]) for fact in facts]
        self._parsed = {
            name: delimited.column_type(name, [fact["sorts"][place] for fact in facts], self.asked_type(name))
            for place, name in enumerate(self.wanted)
        }
        self.set_types({self.files[0].path: pa.schema(self._parsed)})
        return self.set_chunks(indexes)

    def parse(self, file: int, data: NDArray[np.uint8]) -> pa.Table:
        dialect, names = self._dialects[file], list(self._parsed)
        cells = dialect.parse(lines.Chunk.of(data, ord(dialect.delimiter)), names)
        return pa.table(
            list(map(partial(delimited.convert, decimal=self.decimal), cells, self._parsed.values())), names
        )


@operator("readers.jsonl")
class Jsonl(TextReader):
    """Read fields of files with a JSON object on each line, as `parquet` does. They may be compressed.

    Whole numbers are INT64 and others FLOAT64; arrays of numbers are tensors. A missing field counts as null.
    """

    suffixes = tuple(plain + more for plain in (".jsonl", ".ndjson", ".json") for more in COMPRESSED_SUFFIXES)

    def column_names(self, file: StoredFile) -> list[str]:
        return json_lines.first_names(lines.open_text(file))

    def load(self) -> Ints:
        indexes = self.indexes(partial(json_lines.index, columns=self.wanted), self.wanted)
        self._schema = json_lines.widest(list(map(_schema, indexes)))
        names = list({name: None for index in indexes for name in index["names"].tolist()})
        if names:
            self.set_types({self.files[0].path: self._schema}, names)
        return self.set_chunks(indexes) * bool(names)

    def parse(self, file: int, data: NDArray[np.uint8]) -> pa.Table:
        return json_lines.parse(lines.Chunk.of(data, lines.NO_DELIMITER).text(), self._schema)


def _schema(index: Index) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(index["schema"]))


def _numbered(file: int, table: Ints) -> Ints:
    """With the file's number and each row's before it."""
    return np.column_stack([np.full(len(table), file), np.arange(len(table)), table])


def _type_name(dtype: Any) -> str:
    return _TEXT if dtype in (str, _TEXT) else types.to_numpy_type(types.to_dali_type(dtype)).name


parquet, csv, jsonl = path_first(Parquet), path_first(Csv), path_first(Jsonl)
