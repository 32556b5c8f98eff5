"""Index a tar archive as WebDataset samples. `tarfile` would hold the GIL for some 50 microseconds a member."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.batch.arrow import to_arrow
from raypipe.batch.column import Column, Ints
from raypipe.formats.contents import Bytes, Contents, compression_of
from raypipe.formats.indexes import Index
from raypipe.formats.storage import StoredFile
from raypipe.jit import kernel, read_only

_BLOCK = 512
_MOST_HEADER_BYTES = 1 << 20
_MEMBERS_AT_ONCE = 1 << 16
_MORE, _FULL, _DAMAGED, _SPARSE = range(4)
_PATH, _LINK_PATH, _SIZE, _SPARSE_MAP, _USTAR = (
    np.frombuffer(text, np.uint8) for text in (b"path=", b"linkpath=", b"size=", b"GNU.sparse.", b"ustar\0")
)
_FILE, _CONTIGUOUS, _HARD_LINK, _LONG_NAME, _LONG_LINK, _PAX, _OLD_SPARSE, _FOLDER = b"071LKxS5"
_SPACE, _ZERO = b" 0"
# A base name that is not hidden, split at its first dot.
_NAME = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<extension>[^/]+)$"
_CLUTTER = r"(^|/)(__MACOSX/|\.[^./][^/]*/)"


@kernel
def _number(data: Bytes, start: int, stop: int, base: int) -> int:
    """Digits after any blanks, or -1 if there are too many."""
    value = 0
    while start < stop and data[start] == _SPACE:
        start += 1
    while start < stop and _ZERO <= data[start] < _ZERO + base:
        if value >> 58:
            return -1
        value, start = value * base + data[start] - _ZERO, start + 1
    return value


@kernel
def _size(header: Bytes) -> int:
    if header[124] < 128:
        return _number(header, 124, 136, 8)
    size = 0  # GNU's form for 8 GiB and more
    for byte in header[129:136]:
        size = size << 8 | byte
    return size


@kernel
def _begins(data: Bytes, start: int, stop: int, word: Bytes) -> bool:
    return stop - start >= len(word) and bool((data[start : start + len(word)] == word).all())


@kernel
def _text(data: Bytes, start: int, most: int) -> tuple[int, int]:
    stop = start
    while stop < start + most and data[stop]:
        stop += 1
    return start, stop


@kernel
def is_header(header: Bytes) -> bool:
    return len(header) >= _BLOCK and _number(header, 148, 156, 8) == header[:148].sum() + header[156:512].sum() + 256


@kernel
def _scan(data: Bytes, members: Ints) -> tuple[int, int, int]:
    """Fill rows of offset, size, and the spans of prefix, name and link. Returns their count, an offset and why."""
    count = at = begun = 0
    name = link = (0, 0)
    given_size = -1
    while at + _BLOCK <= len(data):
        header, body = data[at : at + _BLOCK], at + _BLOCK
        if not header[0] and not header.any():  # archives that were joined end to end go on after the zeros
            at = begun = body
            continue
        kind, size = header[156], _size(header)
        if not is_header(header) or size < 0:
            return count, at, _DAMAGED
        if kind in (_LONG_NAME, _LONG_LINK, _PAX):
            if size > _MOST_HEADER_BYTES:
                return count, at, _DAMAGED
            if body + size > len(data):
                break
            name = _text(data, body, size) if kind == _LONG_NAME else name
            link = _text(data, body, size) if kind == _LONG_LINK else link
            record = body
            while kind == _PAX and record < body + size:
                stop, word = record + _number(data, record, body + size, 10), record
                if not record < stop <= body + size:
                    return count, at, _DAMAGED
                while word < stop and data[word] != _SPACE:
                    word += 1
                name = (word + 6, stop - 1) if _begins(data, word + 1, stop - 1, _PATH) else name
                link = (word + 10, stop - 1) if _begins(data, word + 1, stop - 1, _LINK_PATH) else link
                given_size = _number(data, word + 6, stop, 10) if _begins(data, word + 1, stop, _SIZE) else given_size
                if _begins(data, word + 1, stop, _SPARSE_MAP):
                    return count, at, _SPARSE
                record = stop
            at = body + -(-size // _BLOCK) * _BLOCK
            continue
        if kind == _OLD_SPARSE:
            return count, at, _SPARSE
        size = 0 if kind in (_HARD_LINK, _FOLDER) else size if given_size < 0 else given_size
        if kind in (0, _FILE, _CONTIGUOUS, _HARD_LINK):
            prefix = _text(data, at + 345, 155) if not name[1] and _begins(header, 257, 263, _USTAR) else (0, 0)
            name = name if name[1] else _text(data, at, 100)
            link = (0, 0) if kind != _HARD_LINK else link if link[1] else _text(data, at + 157, 100)
            members[count] = body, size, prefix[0], prefix[1], name[0], name[1], link[0], link[1]
            count += 1
        at = begun = body + -(-size // _BLOCK) * _BLOCK
        name = link = (0, 0)
        given_size = -1
        if count == len(members):
            return count, begun, _FULL
    return count, begun, _MORE


@kernel
def _number_samples(keys: Ints, pairs: Ints) -> Ints:
    """Members with one key are one sample wherever they lie, until an extension comes again."""
    current, owner, samples = np.full(len(keys), -1), np.full(len(keys), -1), np.empty_like(keys)
    count = 0
    for member, key in enumerate(keys):
        if current[key] == owner[pairs[member]]:
            current[key], count = count, count + 1
        samples[member] = owner[pairs[member]] = current[key]
    return samples


def index(file: StoredFile) -> Index:
    head = file.read(0, _BLOCK)
    compression = "" if is_header(read_only(np.frombuffer(head, np.uint8))) else compression_of(head)
    names, places = _members(Contents(file, compression))
    parts = pc.extract_regex(names, _NAME)
    kept = np.flatnonzero(np.asarray(pc.and_not(parts.is_valid(), pc.match_substring_regex(names, _CLUTTER))))
    keys, extensions = (parts.field(part).take(kept).dictionary_encode() for part in ("key", "extension"))
    key, extension = (np.asarray(part.indices).astype(np.int64) for part in (keys, extensions))
    samples = _number_samples(key, np.unique(key * len(extensions.dictionary) + extension, return_inverse=True)[1])
    sample_keys = keys.dictionary.take(key[np.unique(samples, return_index=True)[1]])
    key_sizes = np.asarray(pc.binary_length(sample_keys))
    return {
        "compression": np.array(compression),
        "members": np.column_stack([samples, extension, places[kept]]),
        "extensions": np.array([name.decode(errors="surrogateescape") for name in extensions.dictionary.to_pylist()]),
        "key_sizes": key_sizes,
        "keys": np.frombuffer(sample_keys.buffers()[2] or b"", np.uint8, key_sizes.sum()),
    }


def _members(contents: Contents) -> tuple[pa.Array, Ints]:
    """Each file's name, and its offset and size."""
    found: list[tuple[Any, ...]] = []
    offset, table, least = 0, np.empty((_MEMBERS_AT_ONCE, 8), np.int64), 3 * _MOST_HEADER_BYTES
    while True:
        data = contents.scan(offset, least)
        count, used, reason = _scan(data, table)
        members = table[:count]
        prefix, name, link = (_strings(data, members[:, column : column + 2]) for column in (2, 4, 6))
        slash = pa.scalar(b"/", name.type)
        found.append((pc.binary_join_element_wise(prefix, name, slash), link, members[:, :2] + [offset, 0]))
        offset += used
        if reason == _SPARSE:
            raise ValueError("it has a sparse member. Pack it again without --sparse")
        if reason == _DAMAGED:
            raise ValueError(f"its header at byte {offset:,} is damaged" if offset else "it is not a tar archive")
        if used > len(data) and not contents.reaches(offset):
            raise ValueError("it is cut short")
        if not used:
            break
    if data.any() or not offset:
        raise ValueError("it is cut short" if offset else "it is empty, or not a tar archive")
    names, links = (_plain(pa.concat_arrays([part[column] for part in found])) for column in (0, 1))
    places = np.concatenate([part[2] for part in found])
    linked = np.flatnonzero(np.asarray(pc.binary_length(links)))
    if len(linked):
        targets = pc.index_in(links.take(linked), names)
        if targets.null_count:
            raise ValueError("it has a hard link to a file that it lacks")
        places[linked] = places[np.asarray(targets)]
    return names, places


def _strings(data: Bytes, spans: Ints) -> pa.Array:
    return to_arrow(Column(data, np.diff(spans), spans[:, 0].copy(), kind="bytes").copy())


def _plain(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(names, r"^(\.?/)+", "", max_replacements=1)
