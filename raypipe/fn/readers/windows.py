"""The shuffle windows that one replica holds in memory."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.batch.arrow import to_arrow
from raypipe.batch.column import Column, Ints, starts_of
from raypipe.formats.retry import patiently
from raypipe.graph.call import Call
from raypipe.graph.sources import Reader
from raypipe.sampling.blocks import Blocks, Layout
from raypipe.sampling.order import Order, groups

ReadRows = Callable[[int, int], pa.Table]
"""Gives a block's rows from a start to a stop. It is quick when each start is the stop before it."""

_WINDOWS_PER_LANE = 3  # the one in use, the next, and the last for calls that are late
_SPARE_BYTES = 64 << 20  # below this nothing is dropped


@dataclass
class _Window:
    unread: int
    size: int
    table: pa.Table | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Windows:
    def __init__(self, order: Order, open_block: Callable[[int], ReadRows], io: Any) -> None:
        assert order.blocks
        self._order, self._open_block, self._io = order, open_block, io
        self._blocks: Blocks = order.blocks
        self._held: OrderedDict[bytes, _Window] = OrderedDict()
        self._lanes: set[int] = set()
        self._open: dict[int, ReadRows] = {}  # blocks that have been read in part
        self._block_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def take(self, call: Call) -> pa.Table:
        """The call's rows, in memory of their own."""
        ticket, keys, parts = call.ticket, call.keys, list[tuple[Ints, pa.Table]]()
        self._lanes.add(ticket.lane)
        for pieces, _, _ in self._locate(call, ticket.ahead) if ticket.ahead is not None else ():
            if pieces.tobytes() not in self._held:  # if this fails, the call that needs the window tries again
                self._io.submit(partial(self._load, self._window(pieces), pieces))
        is_stray = call.rows >= len(ticket.keys) - ticket.padding
        if ticket.replaced:
            is_stray |= np.isin(call.rows, ticket.replaced)
        for pieces, rows, places in self._locate(call, keys):
            if is_stray[rows].all() and pieces.tobytes() not in self._held:  # not worth a whole window
                parts += self._strays(rows, keys[rows] % self._order.size)
                continue
            table = self._load(window := self._window(pieces), pieces)
            parts.append((rows, _take(table, places)))
            window.unread -= len(rows) - int(is_stray[rows].sum())
            if window.unread <= 0:
                with self._lock:
                    self._make_room()
        if len(parts) == 1:
            return parts[0][1]
        joined = pa.concat_tables([table for _, table in parts]).combine_chunks()
        return _take(joined, np.argsort(np.concatenate([rows for rows, _ in parts])))

    def _locate(self, call: Call, keys: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
        """For each window with some of the keys: its pieces, which of the keys, and their places in it."""
        turns = keys // self._order.size
        indices = keys - turns * self._order.size
        for turn, in_turn in groups(turns):
            layout: Layout = self._order.layout(call.ticket.shuffle_seed, call.ticket.epoch, turn)
            rows, pieces = np.arange(len(keys))[in_turn], self._blocks.piece_of(indices[in_turn])
            places = indices[in_turn] + layout.shift[pieces]
            for window, own in groups(layout.window[pieces]):
                yield layout.pieces_in(window), rows[own], places[own] - layout.place_bounds[window]

    def _strays(self, rows: Ints, indices: Ints) -> Iterator[tuple[Ints, pa.Table]]:
        blocks = self._blocks
        for piece, own in groups(blocks.piece_of(indices)):
            read = self._open_block(int(blocks.block[piece]))
            table = patiently(read, int(blocks.start[piece]), int(blocks.stop[piece]))
            yield rows[own], _take(table.combine_chunks(), indices[own] - blocks.first[piece])

    def _window(self, pieces: Ints) -> _Window:
        with self._lock:
            if (key := pieces.tobytes()) not in self._held:
                rows, size = (self._blocks.stop - self._blocks.start)[pieces].sum(), self._blocks.sizes[pieces].sum()
                self._held[key] = _Window(int(rows), int(size))
                self._make_room()
            self._held.move_to_end(key)
            return self._held[key]

    def _make_room(self) -> None:
        held = self._held
        while self._blocks.windows > 1 and sum(window.size for window in held.values()) > _SPARE_BYTES:
            spent = next((key for key, window in held.items() if window.unread <= 0), None)
            if spent is None and len(held) <= _WINDOWS_PER_LANE * len(self._lanes):
                return
            del held[spent or next(iter(held))]

    def _load(self, window: _Window, pieces: Ints) -> pa.Table:
        with window.lock:
            if window.table is None:
                runs = np.split(pieces, np.flatnonzero(np.diff(self._blocks.block[pieces])) + 1)
                joiner = _Joiner(np.array([(self._blocks.stop[run] - self._blocks.start[run]).sum() for run in runs]))
                self._io.share(lambda run: joiner.put(run, self._read(runs[run])), range(len(runs)))
                window.table = joiner.table()
            return window.table

    def _read(self, run: Ints) -> pa.Table:
        """Neighbouring pieces of one block."""
        blocks, block = self._blocks, int(self._blocks.block[run[0]])
        self._io.check_open()
        with self._block_locks[block]:
            read = self._open.pop(block, None) or self._open_block(block)
            table = patiently(read, int(blocks.start[run[0]]), int(blocks.stop[run[-1]]))
            if not blocks.ends_block[run[-1]]:
                with self._lock:
                    self._open[block] = read
                    for stale in list(self._open)[: -_WINDOWS_PER_LANE * len(self._lanes)]:
                        del self._open[stale]
            return table


class _Joiner:
    """Makes one chunk of many tables, or `take` would join them for every batch.

    Columns of records go into place at once, so the memory that they were read into serves the next block. NumPy's
    huge pages also make that place cheaper to fault in, and to jump around in.
    """

    def __init__(self, rows: Ints) -> None:
        self._starts, self._rows = starts_of(rows), int(rows.sum())
        self._tables: dict[int, pa.Table] = {}
        self._records: dict[int, NDArray[np.uint8]] = {}

    def put(self, number: int, table: pa.Table) -> None:
        for place, column in enumerate(table.columns):
            if pa.types.is_fixed_size_binary(column.type):
                width, at = column.type.byte_width, self._starts[number]
                records = self._records.setdefault(place, np.empty(self._rows * width, np.uint8))
                for chunk in column.chunks:
                    data = np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * width, chunk.offset * width)
                    records[at * width :][: len(data)], at = data, at + len(chunk)
                table = table.set_column(place, table.column_names[place], pa.nulls(len(table)))
        self._tables[number] = table

    def table(self) -> pa.Table:
        table = pa.concat_tables([self._tables[number] for number in sorted(self._tables)]).combine_chunks()
        for place, data in self._records.items():
            column = pa.Array.from_buffers(pa.binary(len(data) // self._rows), self._rows, [None, pa.py_buffer(data)])
            table = table.set_column(place, table.column_names[place], column)
        return table


def take_from_windows(reader: Reader, open_block: Callable[[int], ReadRows], call: Call) -> pa.Table:
    return call.replica.kept(reader, lambda: Windows(reader.order, open_block, call.replica.io)).take(call)


class InSequence:
    """`ReadRows` for a block that can only be read from its start, as tables of any lengths."""

    def __init__(self, begin: Callable[[int], Iterator[pa.Table]]) -> None:
        """`begin` is told how many rows are wanted at a time."""
        self._begin = begin
        self._state: tuple[Iterator[pa.Table], int, pa.Table | None] | None = None

    def __call__(self, start: int, stop: int) -> pa.Table:
        state, self._state, parts = self._state, None, []  # after a failure, it begins again
        tables, at, table = state if state and state[1] <= start else (self._begin(stop - start), 0, None)
        while at < stop:
            if (table := next(tables, None) if table is None else table) is None:
                raise ValueError("a file has fewer rows than its index says")
            used = min(len(table), stop - at)
            if at + used > start:
                parts.append(table.slice(0, used).slice(max(0, start - at)))
            at, table = at + used, table.slice(used) if used < len(table) else None
        self._state = tables, at, table
        return pa.concat_tables(parts)


def _take(table: pa.Table, rows: Ints) -> pa.Table:
    return table.take(to_arrow(Column.from_array(rows)))
