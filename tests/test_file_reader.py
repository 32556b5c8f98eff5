import os

import pytest
from helpers import ids

from raypipe import fn, pipeline_def
from raypipe.errors import GraphError, OperatorError


def reader(executor="local", batch_size=100, **arguments):
    return pipeline_def(lambda: fn.readers.file(**arguments))(batch_size=batch_size, executor=executor)


def read(**arguments):
    """Each test file holds its own name."""
    steps = [zip(files, ids(labels), strict=True) for files, labels in reader(**arguments)]
    return [(os.fsdecode(file.tobytes()), label) for step in steps for file, label in step]


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))


def test_clutter_changes_no_label_or_count(tmp_path):
    make(
        tmp_path,
        "b/1.JPG",
        "a/2.jpeg",
        "a/1.png",
        "a/deeper/3.jpg",
        "a/notes.txt",
        os.fsdecode(b"b/\xff.jpg"),
    )
    make(tmp_path, ".DS_Store", "a/._1.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", "a/.cache/1.jpg")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert read(file_root=tmp_path) == [
        *[("a/1.png", 0), ("a/2.jpeg", 0), ("a/deeper/3.jpg", 0)],
        *[("b/1.JPG", 1), (os.fsdecode(b"b/\xff.jpg"), 1)],
    ]


def test_a_folder_without_classes(tmp_path):
    make(tmp_path, "2.jpg", "1.jpg", "annotations/all.json")
    assert read(file_root=tmp_path) == [("1.jpg", 0), ("2.jpg", 0)]


def test_files_beside_the_classes_are_pointed_out(tmp_path):
    make(tmp_path, "cover.jpg", "a/1.jpg")
    with pytest.warns(UserWarning, match="cover.jpg"):
        assert read(file_root=tmp_path) == [("a/1.jpg", 0)]


def test_filters(tmp_path):
    make(tmp_path, "a/1.bin", "b/1.BIN", "b/2.bin", "b/3.jpg")
    arguments = {"file_root": tmp_path, "file_filters": "*.bin", "dir_filters": ["b*"]}
    assert read(**arguments) == [("b/1.BIN", 0), ("b/2.bin", 0)]
    assert read(**arguments, case_sensitive_filter=True) == [("b/2.bin", 0)]


def test_an_empty_or_missing_source_is_named(tmp_path):
    (tmp_path / "list.txt").write_text("\n")
    for arguments in (
        {"file_root": tmp_path},
        {"file_root": tmp_path / "no"},
        {"file_list": tmp_path / "list.txt"},
    ):
        with pytest.raises(GraphError, match=str(tmp_path)):
            read(**arguments)


@pytest.mark.parametrize(
    "text",
    [
        "my cat.jpg 3\n7 é, 2.jpg -1\n",
        "\ufeffmy cat.jpg 3\r\n7 é, 2.jpg -1",
        "\n  my cat.jpg\t3 \n\n\n7 é, 2.jpg    -1\n\n",
        "my cat.jpg 3\r7 é, 2.jpg -1\r",
        "my cat.jpg,3\n,\n7 é, 2.jpg, -1\n",
        '"my cat.jpg";"3";\n"7 é, 2.jpg";"-1";\n',
    ],
)
def test_lists_as_people_save_them(text, tmp_path):
    make(tmp_path, "my cat.jpg", "7 é, 2.jpg")
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert read(file_list=tmp_path / "list.txt") == [("my cat.jpg", 3), ("7 é, 2.jpg", -1)]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a.jpg 0\n\nb.jpg\n", 3),
        ("a.jpg 0\nb.jpg 0.5", 2),
        ("name label\na.jpg 0", 1),
        ("Photos 2024\na.jpg 0", 1),
        ("a.jpg 9999999999", 1),
        ("a.jpg 0\nTotal 1\n\n", 2),
    ],
)
def test_a_bad_line_is_reported_by_number(text, line, tmp_path):
    make(tmp_path, "a.jpg")
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(GraphError, match=f"line {line} of .*list.txt"):
        read(file_list=tmp_path / "list.txt")


def test_a_list_does_not_touch_its_files(tmp_path):
    make(tmp_path, "0.jpg")
    (tmp_path / "list.txt").write_text("".join(f"{index}.jpg 0\n" for index in range(50_000)))
    assert len(reader(file_list=tmp_path / "list.txt").iterator()) == 500


def test_relative_paths_survive_a_change_of_directory(tmp_path, monkeypatch, executor):
    make(tmp_path, "a.jpg", "b.jpg")
    monkeypatch.chdir(tmp_path)
    pipe = reader(executor, 2, files=["a.jpg", tmp_path / "b.jpg"], labels=[5, 6])
    monkeypatch.chdir("/")
    files, labels = pipe.run()
    assert (files.to_arrow().to_pylist(), ids(labels)) == ([b"a.jpg", b"b.jpg"], [5, 6])


def test_files_of_very_different_sizes(tmp_path):
    contents = [os.urandom(size) for size in (0, 5, 3_000_000, 1, 9_000_000, 0, 70_000)]
    for index, data in enumerate(contents):
        (tmp_path / f"{index}.jpg").write_bytes(data)
    assert [file.tobytes() for files, _ in reader(file_root=tmp_path, batch_size=3) for file in files] == contents


@pytest.mark.parametrize("kind", ["missing", "folder", "pipe"])
def test_an_unreadable_file_is_named_and_can_be_retried(kind, tmp_path, executor):
    make(tmp_path, "a.jpg")
    path = tmp_path / "b.jpg"
    {"missing": str, "folder": os.mkdir, "pipe": os.mkfifo}[kind](path)
    iterator = reader(executor, 2, files=["a.jpg", "b.jpg"], file_root=tmp_path).iterator()
    with pytest.raises(OperatorError, match=r"(?s)fn.readers.file: .*b.jpg: the file cannot be read.*test_file_reader"):
        next(iterator)
    {"missing": str, "folder": os.rmdir, "pipe": os.remove}[kind](path)
    make(tmp_path, "b.jpg")
    assert ids(next(iterator)[1]) == [0, 1]


@pytest.mark.parametrize("with_uri", [False, True])
def test_the_root_goes_only_before_relative_names(tmp_path, with_uri):
    relative = ["a", "b:/c", "d:", os.fsdecode(b"caf\xe9")]
    make(tmp_path / "root", *relative)
    make(tmp_path, "outside")
    others = [str(tmp_path / "outside")] + [f"file://{tmp_path}/outside"] * with_uri
    kept = relative[:3] if with_uri else relative  # Arrow's file systems take only UTF-8 names
    found = read(file_root=tmp_path / "root", files=others + kept)
    assert [name for name, _ in found] == ["outside"] * len(others) + kept
