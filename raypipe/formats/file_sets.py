"""Find files in folders, each of which is a class."""

import fnmatch
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pyarrow import fs

from raypipe.formats import listing, storage

Matcher = Callable[[str], object]


def matcher(patterns: Sequence[str], case_sensitive: bool) -> Matcher:
    return re.compile("|".join(map(fnmatch.translate, patterns)), 0 if case_sensitive else re.I).match


def scan(filesystem: fs.FileSystem, root: str, wants_file: Matcher, wants_folder: Matcher) -> dict[str, list[str]]:
    """The names in each folder of `root`, at any depth, and under "" those in `root` itself."""
    found: dict[str, list[str]] = {"": []}
    if not storage.is_local(filesystem):
        for name, info in listing.files_under(filesystem, root).items():
            folder = name.partition("/")[0] if "/" in name else ""
            if not folder or wants_folder(folder):
                found.setdefault(folder, []).extend([name] * bool(wants_file(info.base_name)))
        return found
    for entry in _visible(Path(root)):  # Arrow would look up each file's size, and follow links in circles
        if entry.is_dir() and wants_folder(entry.name):
            found[entry.name] = list(_files_under(Path(entry), entry.name, wants_file, {Path(root).resolve()}))
        elif not entry.is_dir() and wants_file(entry.name):
            found[""].append(entry.name)
    return found


def label_by_folder(found: dict[str, list[str]], root: str) -> tuple[list[str], list[int]]:
    """Folders are numbered by name. With no classes, the files in `root` get label 0."""
    loose, *classes = found.values()
    if not any(classes):
        return loose, [0] * len(loose)
    if loose:
        warnings.warn(
            f"{len(loose)} file(s) in {root}, such as {loose[0]!r}, are in no class folder and are not read.",
            stacklevel=2,
        )
    return [name for own in classes for name in own], [label for label, own in enumerate(classes) for _ in own]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not listing.is_hidden(entry.name)), key=lambda entry: entry.name)


def _files_under(folder: Path, prefix: str, wants_file: Matcher, above: set[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _files_under(folder / entry.name, f"{prefix}/{entry.name}", wants_file, above | {real})
        elif wants_file(entry.name):
            yield f"{prefix}/{entry.name}"
