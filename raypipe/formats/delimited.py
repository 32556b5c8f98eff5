"""CSV files as people save them. Cells are read as text, and become numbers only if all of a column's are."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from raypipe.errors import did_you_mean
from raypipe.formats.contents import Contents
from raypipe.formats.indexes import Index
from raypipe.formats.lines import Chunk, chunks, open_text, text_start
from raypipe.formats.storage import StoredFile

_DELIMITERS = ",;\t|"
_HEAD_BYTES, _HEAD_RECORDS = 1 << 20, 50
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]
_PATTERNS = {  # each is tried on what the ones before it have left
    "whole": r"[+-]?(0|[1-9]\d{0,17})",
    "digits": r"[+-]?\d+",  # 007, or a very long identifier
    "real": r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)",
    "truth": "(?i:true|false)",
    "formatted": r"[-+(\x{2212}$€£' ]*\d[\d,' \x{a0}\x{202f}]*(\.[\d,]+)?(\.\d{3})*(,\d+)?([eE][+-]?\d+)?[-)%$€£ ]*",
}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str]
    offset: int
    line: int
    """Where the records begin."""
    is_spaced: bool = False

    @classmethod
    def find(cls, contents: Contents, columns: Sequence[str], delimiter: str | None, names: Sequence[str]) -> Self:
        """The header is the first line that has the columns or, failing that, the table's usual width."""
        start, candidates = text_start(contents), []
        data = contents.view(start, _HEAD_BYTES)[:_HEAD_BYTES]
        data = data if len(data) == _HEAD_BYTES else np.append(data, np.frombuffer(b"\n", np.uint8))
        for one in delimiter or _DELIMITERS:
            head = Chunk.of(data, ord(one), start, is_last=False)
            records = head.records().take(np.arange(min(len(head), _HEAD_RECORDS))).as_bytes()
            rows = [_cells(record, one) for record in records]
            widths = Counter(map(len, rows))
            usual = max(widths, key=lambda width: (widths[width], width), default=0)
            least = usual - (
                not any(cells[-1] for cells in rows if len(cells) == usual)
            )  # lines may end in a separator
            for row, cells in enumerate(rows):
                has_columns = bool(columns) and {*map(_plain, columns)} <= {*map(_plain, cells)}
                is_full = len(cells) >= least and 2 * sum(map(bool, cells)) > least
                fits = len(cells) == len(names) if names else has_columns
                candidates.append(((fits, is_full, usual > 1, widths[usual], usual, -row), one, cells, head, row))
        if not candidates:
            raise ValueError("it has no header line")
        _, one, cells, head, row = max(candidates, key=lambda candidate: candidate[0])
        if names:
            return cls(one, list(names), start, 1)
        if not any(map(str.isalpha, "".join(cells))) and not (columns and {*columns} <= {*cells}):
            raise ValueError(f"line {head.lines[row]} holds data, not a header. Name its columns with `names=[...]`")
        is_spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        after = head.lines[row] + len(head.records().sample(row).tobytes().splitlines())
        return cls(one, [cell.strip() for cell in cells], start + int(head.spans[row, 1]), int(after), is_spaced)

    def place(self, column: str) -> int:
        """Letter case matters only where it tells two columns apart."""
        places = [place for place, name in enumerate(self.header) if name == column]
        places = places or [place for place, name in enumerate(self.header) if _plain(name) == _plain(column)]
        if len(places) != 1:
            problem = f"it has {'more than one' if places else 'no'} column {column!r}"
            raise ValueError(f"{problem}.{did_you_mean(column, self.header)} Its columns are {self.header}")
        return places[0]

    def chunks(self, contents: Contents) -> Iterator[Chunk]:
        return chunks(contents, ord(self.delimiter), self.offset, self.line)

    def parse(self, chunk: Chunk, columns: Sequence[str]) -> list[pa.Array]:
        """The columns' cells, as text."""
        width = int(chunk.fields[0])
        named = max(place for place, name in enumerate(self.header) if name) + 1
        wrong = np.flatnonzero((chunk.fields != width) | (chunk.fields < named) | (chunk.fields > len(self.header) + 1))
        if len(wrong):
            row = next((row for row in (0, wrong[0]) if chunk.fields[row] != len(self.header)), wrong[0])
            raise ValueError(self._uneven(chunk, row))
        names, text = [str(place) for place in range(width)], pa.py_buffer(chunk.text())
        places, extra = [str(self.place(column)) for column in columns], names[len(self.header) :]
        table = arrow_csv.read_csv(
            text,
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=text.size + 1),
            arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=[*{*places, *extra}], check_utf8=False
            ),
        )
        for name in extra:  # a separator at the end of each line is harmless
            if len(filled := np.flatnonzero(np.asarray(pc.binary_length(table[name])))):
                raise ValueError(self._uneven(chunk, filled[0]))
        cells = [table[place].combine_chunks() for place in places]
        return [pc.utf8_ltrim(column, " ") for column in cells] if self.is_spaced else cells

    def _uneven(self, chunk: Chunk, row: int) -> str:
        text = chunk.records().sample(row).tobytes().decode().strip()[:200]
        return f"line {chunk.lines[row]} has {chunk.fields[row]} field(s), but the header {len(self.header)}: {text!r}"


def _cells(record: bytes, delimiter: str) -> list[str]:
    return next(
        csv.reader([record[: csv.field_size_limit()].decode(errors="replace").rstrip("\r\n")], delimiter=delimiter)
    )


def _plain(name: str) -> str:
    return name.strip().casefold()


def index(file: StoredFile, columns: Sequence[str], delimiter: str | None, names: Sequence[str], decimal: str) -> Index:
    """The chunks, and for each column how many cells are of each sort, with the first of that sort."""
    contents = open_text(file)
    dialect, table = Dialect.find(contents, columns, delimiter, names), []
    sorts: list[dict[str, list[Any]]] = [{} for _ in map(dialect.place, columns)]
    chunk = None
    for chunk in dialect.chunks(contents):
        table.append((chunk.offset, len(chunk.data), len(chunk)))
        for cells, found in zip(dialect.parse(chunk, columns), sorts, strict=True):
            for sort, rows in _sorted_out(_as_numerals(cells, decimal)).items():
                example = f"line {chunk.lines[rows[0]]} of {file.path} has {cells[rows[0]].as_py()[:80]!r}"
                found.setdefault(sort, [0, example])[0] += len(rows)
    if chunk:
        _refuse_total_row(dialect, contents, chunk, decimal)
    return {
        "compression": np.array(contents.compression),
        "chunks": np.array(table, np.int64).reshape(-1, 3),
        "facts": np.array(json.dumps({"dialect": asdict(dialect), "sorts": sorts})),
    }


def _refuse_total_row(dialect: Dialect, contents: Contents, last: Chunk, decimal: str) -> None:
    """A last row that is called a total, and has the sum of a column above it, is a spreadsheet's and no sample."""
    cells = _cells(last.records().sample(len(last) - 1).tobytes(), dialect.delimiter)
    if not any(_TOTAL.fullmatch(cell) for cell in cells):
        return
    for name, cell in zip(dialect.header, cells, strict=False):
        with suppress(ValueError):  # not a column of numbers
            total = float(cell.replace(decimal, "."))
            columns = (
                convert(dialect.parse(one, [name])[0], pa.float64(), decimal) for one in dialect.chunks(contents)
            )
            if total and math.isclose(sum(pc.sum(column).as_py() or 0 for column in columns), 2 * total, rel_tol=1e-4):
                break
    else:
        return
    raise ValueError(f"line {last.lines[-1]} is a total of the lines above it, not a sample. Remove it")


def _as_numerals(cells: pa.Array, decimal: str) -> pa.Array:
    """Trimmed, with a decimal point, and null where a value is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    if decimal != ".":  # there a point groups thousands, which must not pass for a fraction
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), decimal, ".")
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)


def _sorted_out(cells: pa.Array) -> dict[str, Any]:
    rows, sorts = np.flatnonzero(np.asarray(cells.is_valid())), {}
    for sort, pattern in _PATTERNS.items():
        matches = np.asarray(pc.match_substring_regex(cells.take(rows), f"^({pattern})$"))
        sorts[sort], rows = rows[matches], rows[~matches]
    return {sort: own for sort, own in {**sorts, "text": rows}.items() if len(own)}


def column_type(name: str, sorts_by_file: Sequence[Mapping[str, Any]], asked: pa.DataType | None) -> pa.DataType:
    """The type in which a column's cells lose nothing. Mostly numbers with a few others is refused."""
    counts = sum((Counter({sort: found[0] for sort, found in sorts.items()}) for sorts in sorts_by_file), Counter())
    numbers = {"whole", "digits", "real"}
    if asked == pa.large_string():
        return asked
    if set(counts) == {"truth"}:
        return pa.bool_()
    if not asked and (
        2 * (counts["text"] + counts["truth"]) >= counts.total() or (counts["digits"] and not counts["real"])
    ):
        return pa.large_string()
    for sorts in sorts_by_file:
        for sort in sorts.keys() - numbers:
            raise ValueError(
                f"column {name!r} holds numbers, but {sorts[sort][1]}. Mend that cell, pass decimal=',' if a comma "
                f"marks the fractions, or read the column as text with dtypes={{{name!r}: str}}"
            )
    return pa.float64() if counts["real"] else pa.int64()


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    return (
        cells.cast(kind) if kind == pa.large_string() else pc.utf8_ltrim(_as_numerals(cells, decimal), "+").cast(kind)
    )
