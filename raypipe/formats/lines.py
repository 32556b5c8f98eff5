"""Cut a text file into chunks of whole records, so that each can be parsed by itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.formats.contents import Bytes, Contents, compression_of
from raypipe.formats.storage import StoredFile, check_record_size
from raypipe.jit import kernel, read_only

CHUNK_BYTES = 1 << 20
_QUOTE, _CR, _LF, _SPACE, _TAB = b'"\r\n \t'
NO_DELIMITER = -1


@kernel
def _split(data: Bytes, delimiter: int, is_last: bool) -> tuple[Ints, int, int, bool]:
    """Start, end, line and field count of each record that is not blank; their bytes and lines; if a quote is open."""
    records = np.empty((((data == _LF) | (data == _CR)).sum() + 1, 4), np.int64)
    count = start = line = first_line = 0
    fields, field_start, is_quoted, is_blank = 1, 0, False, True
    for at in range(len(data) + is_last):
        byte = data[at] if at < len(data) else _LF
        if byte in (_CR, _LF):
            if byte == _CR and (data[at + 1] == _LF if at + 1 < len(data) else not is_last):
                continue
            line += 1
            if not is_quoted:
                records[count] = start, min(at + 1, len(data)), first_line, fields
                count += not is_blank
                start, field_start, first_line, fields, is_blank = at + 1, at + 1, line, 1, True
        elif byte == _QUOTE and delimiter != NO_DELIMITER and (is_quoted or at == field_start):
            is_quoted, field_start = not is_quoted, at + 1  # so that a doubled quote opens it again
        elif byte == delimiter and not is_quoted:
            fields, field_start = fields + 1, at + 1
        elif byte not in (_SPACE, _TAB):
            is_blank = False
    return records[:count], min(start, len(data)), first_line, is_quoted


@dataclass(frozen=True)
class Chunk:
    offset: int
    data: Bytes
    spans: Ints
    lines: Ints
    """Each record's line in the file, from 1."""
    fields: Ints
    next_line: int

    @classmethod
    def of(cls, data: Bytes, delimiter: int, offset: int = 0, line: int = 1, is_last: bool = True) -> "Chunk":
        records, used, lines, is_quoted = _split(read_only(data), delimiter, is_last)
        if is_quoted and is_last:
            raise ValueError(f"a quote that opens in the record on line {line + lines} never closes")
        return cls(offset, data[:used], records[:, :2], line + records[:, 2], records[:, 3], line + lines)

    def __len__(self) -> int:
        return len(self.spans)

    def records(self) -> Column:
        return Column(self.data, np.diff(self.spans), self.spans[:, 0].copy(), kind="bytes")

    def text(self) -> Bytes:
        """Without the blank records."""
        return self.records().packed().data


def open_text(file: StoredFile) -> Contents:
    return Contents(file, compression_of(file.read(0, 16)))


def text_start(contents: Contents) -> int:
    """Where the text begins, after any byte-order mark."""
    head = contents.view(0, 4)[:4].tobytes()
    if b"\0" in head or head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        raise ValueError("it is not UTF-8 text. If it is UTF-16, save it as UTF-8")
    return 3 if head.startswith(b"\xef\xbb\xbf") else 0


def chunks(contents: Contents, delimiter: int, offset: int, line: int = 1, is_utf8: bool = True) -> Iterator[Chunk]:
    wanted = CHUNK_BYTES
    while len(data := contents.view(offset, wanted)[:wanted]):
        chunk = Chunk.of(data, delimiter, offset, line, is_last=len(data) < wanted)
        if not len(chunk.data):
            check_record_size(wanted, f"the record on line {line}")
            wanted *= 2
            continue
        if is_utf8:
            _check_utf8(chunk, line)
        if len(chunk):
            yield chunk
        offset, line, wanted = offset + len(chunk.data), chunk.next_line, CHUNK_BYTES


def _check_utf8(chunk: Chunk, line: int) -> None:
    try:
        str(chunk.data.data, "utf-8")
    except UnicodeDecodeError as error:
        line += len(chunk.data[: error.start + 1].tobytes().splitlines()) - 1
        raise ValueError(f"line {line} is not UTF-8 text. Save the file as UTF-8") from None
