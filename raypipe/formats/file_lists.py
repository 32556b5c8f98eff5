"""Text files that list other files, and their labels."""

import os
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Ints
from raypipe.formats import lines
from raypipe.formats.contents import Bytes
from raypipe.formats.storage import StoredFile
from raypipe.jit import kernel

_ENTRY = re.compile(rb"""(["']?)(.+?)\1(?:\s*[,;|]\s*|\s+)(["']?)([+-]?\d+)(?:\.0*)?\3[\s,;]*""")
_NAME = re.compile(rb"""(["']?)(.+?)\1""")
_EXTENSION = re.compile(rb"\.[A-Za-z]\w*$")
_BLANK = re.compile(rb"""[\s,;|"]*""")
_IS_BLANK, _IS_SEPARATOR, _IS_QUOTE, _IS_DIGIT = (
    np.isin(np.arange(256), list(characters)) for characters in (b" \t\r\n", b" \t,;|", b"\"'", b"0123456789")
)
_ODD, _LEFT_OUT = -1 << 40, -1 << 41  # in place of a label


@kernel
def _read_plain(data: Bytes, spans: Ints, labelled: bool) -> Ints:
    """Narrow each line's span to its name, and give its label. A line in any but the plain form is only trimmed."""
    labels = np.full(len(spans), _ODD)
    for row, (start, stop) in enumerate(spans):
        while _IS_BLANK[data[start]]:
            start += 1
        while _IS_BLANK[data[stop - 1]]:
            stop -= 1
        at, label, unit = stop - 1, 0, 1
        while labelled and at > start and _IS_DIGIT[data[at]] and unit < 1_000_000_000:
            at, label, unit = at - 1, label + unit * (data[at] - 48), unit * 10
        is_plain = at > start and unit > 1 and _IS_SEPARATOR[data[at]] and not _IS_SEPARATOR[data[at - 1]]
        if not _IS_QUOTE[data[start]] and not _IS_SEPARATOR[data[start]] and (is_plain or not labelled):
            labels[row], stop = label, at + (not labelled)
        spans[row] = start, stop
    return labels


@kernel
def _terminated(data: Bytes, spans: Ints) -> Bytes:
    text, at = np.zeros((spans[:, 1] - spans[:, 0] + 1).sum(), np.uint8), 0
    for start, stop in spans:
        for source in range(start, stop):
            text[at + source - start] = data[source]
        at += stop - start + 1
    return text


def read_list(file: StoredFile, labelled: bool, exists: Callable[[str], bool]) -> tuple[Bytes, NDArray[np.int32]]:
    """The names, each with a zero byte after it, and the labels. Blanks, a comma, a semicolon or a bar part them."""
    contents, texts, numbers = lines.open_text(file), [np.empty(0, np.uint8)], [np.empty(0, np.int32)]
    ends: list[tuple[bytes, lines.Chunk, int]] = []
    for chunk in lines.chunks(contents, lines.NO_DELIMITER, lines.text_start(contents), is_utf8=False):
        spans = chunk.spans.copy()
        labels = _read_plain(chunk.data, spans, labelled)
        for row in np.flatnonzero(labels == _ODD).tolist():
            start, stop = spans[row].tolist()
            line = chunk.data[start:stop].tobytes()
            if _BLANK.fullmatch(line):
                labels[row] = _LEFT_OUT
                continue
            if not (entry := (_ENTRY if labelled else _NAME).fullmatch(line)):
                raise _bad_line(file, chunk, row, "is not a file name and a whole number")
            if not -(1 << 31) <= (label := int(entry[4]) if labelled else 0) < 1 << 31:
                raise _bad_line(file, chunk, row, "has a label that does not fit 32 bits")
            spans[row], labels[row] = np.add(entry.span(2), start), label
        kept = np.flatnonzero(labels != _LEFT_OUT)
        texts.append(_terminated(chunk.data, spans[kept]))
        numbers.append(labels[kept].astype(np.int32))
        if len(kept):
            first, last = ((chunk.data[slice(*spans[row])].tobytes(), chunk, row) for row in kept[[0, -1]])
            ends = [(ends or [first])[0], last]
    for name, chunk, row in ends:  # "Photos 2024" and "Total 9" have the form of entries
        if not _EXTENSION.search(name) and not exists(os.fsdecode(name)):
            raise _bad_line(file, chunk, row, "names no file")
    return np.concatenate(texts), np.concatenate(numbers)


def _bad_line(file: StoredFile, chunk: lines.Chunk, row: int, problem: str) -> ValueError:
    line = chunk.records().sample(row).tobytes().decode(errors="replace").strip()[:200]
    return ValueError(
        f"line {chunk.lines[row]} of {file.path} {problem}: {line!r}. "
        "A file list is UTF-8 text with one file on each line, and no title, header or total."
    )
