"""From the paths, folders and patterns that a user gives to the files that they mean."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyarrow import fs

from raypipe.formats.retry import patiently
from raypipe.formats.storage import StoredFile, resolve

REQUESTS_AT_ONCE = 32
_MOST_EXPANSIONS = 1_000_000
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{},]*(?:,[^{},]*)+))\}")
_WILDCARD = re.compile(r"[*?[]")


def find(paths: Sequence[str], filesystem: Any, wanted: Callable[[str], object]) -> list[StoredFile]:
    """In the order given, and by name within a folder or pattern. `wanted` chooses among a folder's files."""
    places = [place for path in paths for place in _expand(*resolve(path, filesystem))]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return [
            file for found in threads.map(lambda place: _find(place[0], place[1], wanted), places) for file in found
        ]


def one_file(path: str, filesystem: Any) -> StoredFile:
    filesystem, path = resolve(path, filesystem)
    if not (info := _info(filesystem, path)).is_file:
        raise FileNotFoundError(f"there is no file at {path}")
    return StoredFile(filesystem, info.path, info.size, info.mtime_ns)


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path) or _BRACES.search(path))


def files_under(filesystem: fs.FileSystem, folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
    """By their names in the folder, sorted, without hidden files."""
    selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
    infos = [info for info in patiently(filesystem.get_file_info, selector) if info.is_file]
    named = {info.path.removeprefix(folder).lstrip("/"): info for info in infos}
    return {name: named[name] for name in sorted(named, key=lambda name: name.split("/")) if not is_hidden(name)}


def is_hidden(name: str) -> bool:
    return "/." in (padded := f"/{name}/") or "/__MACOSX/" in padded


def _expand(filesystem: fs.FileSystem, path: str) -> list[tuple[fs.FileSystem, str]]:
    if not _BRACES.search(path) or _info(filesystem, path).type != fs.FileType.NotFound:
        return [(filesystem, path)]
    expanded = []
    for name in _without_braces(path):
        expanded.append((filesystem, name))
        if len(expanded) > _MOST_EXPANSIONS:
            raise ValueError(f"{path} stands for more than {_MOST_EXPANSIONS:,} paths")
    return expanded


def _without_braces(path: str) -> Iterator[str]:
    if not (braces := _BRACES.search(path)):
        yield path
        return
    low, high, listed = braces.groups()
    for choice in listed.split(",") if listed else (f"{n:0{len(low)}}" for n in range(int(low), int(high) + 1)):
        yield from (path[: braces.start()] + choice + rest for rest in _without_braces(path[braces.end() :]))


def _info(filesystem: fs.FileSystem, path: str) -> fs.FileInfo:
    return patiently(filesystem.get_file_info, path)


def _find(filesystem: fs.FileSystem, path: str, wanted: Callable[[str], object]) -> list[StoredFile]:
    info = _info(filesystem, path)
    if info.is_file:
        found = [info]
    elif info.type == fs.FileType.Directory:
        # Spark, Hive and raypipe's writers keep their own notes under names that begin with an underscore.
        everything = files_under(filesystem, path)
        found = [info for name, info in everything.items() if "/_" not in f"/{name}" and wanted(info.base_name)]
        if not found:
            raise ValueError(f"{path} has no file of this format. It has {list(everything)[:5] or 'none at all'}")
    elif not (found := _matches(filesystem, path)):
        raise FileNotFoundError(f"there is no file at {path}")
    return [StoredFile(filesystem, info.path, info.size, info.mtime_ns) for info in found]


def _matches(filesystem: fs.FileSystem, pattern: str) -> list[fs.FileInfo]:
    folder, parts = pattern, list[str]()
    while "/" in folder and _WILDCARD.search(folder) and _info(filesystem, folder).type == fs.FileType.NotFound:
        folder, _, part = folder.rpartition("/")
        parts.insert(0, part)
    if not parts:
        return []
    everything = files_under(filesystem, folder, recursive=len(parts) > 1 or parts == ["**"])
    return [info for name, info in everything.items() if _fits(name.split("/"), parts)]


def _fits(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return len(parts) == 1 or _fits(names, parts[1:]) or _fits(names[1:], parts)
    is_note = names[0].startswith("_") and not parts[0].startswith("_")
    return not is_note and fnmatch.fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])
