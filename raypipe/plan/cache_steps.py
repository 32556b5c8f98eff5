"""The steps that a cache becomes: stamp each sample, look it up, keep what was missing, and fill in the rest."""

import itertools
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np

from raypipe.batch.column import Column
from raypipe.formats.sample_cache import SampleCache
from raypipe.formats.stamps import combined
from raypipe.graph.cache import Cache
from raypipe.graph.call import Call
from raypipe.graph.fingerprint import digest
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator
from raypipe.graph.sources import Reader

MISSING = "/missing"
"""Ends the key of the column that is true for the rows that a cache lacks."""

_serials = itertools.count(-2, -1)  # apart from traced operators', and from the ledger's own -1


@operator()
class CacheStep(Operator):
    schema = "cache"
    does: ClassVar[str]
    is_light = True

    def of(self, cache: Cache, outputs: Sequence[DataNode] = (), device: str = "cpu") -> Self:
        self.origin, self.name, self.serial = cache.origin, cache.name, next(_serials)
        self.outputs, self.device = tuple(outputs), device
        return self

    @property
    def title(self) -> str:
        return f"{super().title} ({self.does})"


@operator()
class Stamp(CacheStep):
    """It runs before the reader. Otherwise a file's old contents could be kept under its new stamp."""

    reader: Reader
    vouched: bool

    does = "check the source"

    def run(self, call: Call) -> Sequence[Column]:
        return [Column.from_array(self.reader.stamps(call, self.vouched))]


@operator()
class LookUp(CacheStep):
    """Gives whether each row is missing, its stamp, and the columns of the others."""

    stamps: tuple[DataNode, ...] = field(kw_only=False)
    identity_of_results: str
    depends_on_gpu: bool
    path: Any
    max_bytes: int | None

    does = "look up"

    def store(self, call: Call) -> SampleCache:
        def open_store() -> SampleCache:
            name = f"raypipe-{digest([self.identity_of_results, self.depends_on_gpu and call.replica.has_gpu])}"
            return SampleCache(name, self.path, self.max_bytes, call.ticket.size or 0)

        return call.replica.kept(self, open_store)

    def run(self, call: Call) -> Sequence[Column]:
        each = np.column_stack([call.input(node).dense() for node in self.stamps])
        stamps = each[:, 0].copy() if len(self.stamps) == 1 else combined(each) * each.all(1)
        rows, found = self.store(call).find(call.ticket.index(call.keys), stamps)
        missing = np.ones(len(call), bool)
        missing[rows] = False
        found = found or [Column.from_samples([])] * (len(self.outputs) - 2)
        found = found if len(rows) == len(call) else [column.spread(rows, len(call)) for column in found]
        return [Column.from_array(missing), Column.from_array(stamps), *found]


@operator()
class Keep(CacheStep):
    stamps: DataNode = field(kw_only=False)
    made: tuple[DataNode, ...] = field(kw_only=False)
    look_up: LookUp

    does = "keep"

    def run(self, call: Call) -> Sequence[Column]:
        columns = [call.columns[node.key] for node in self.made]
        self.look_up.store(call).add(call.ticket.index(call.keys), call.input(self.stamps).dense(), columns)
        return ()


@operator()
class Fill(CacheStep):
    missing: DataNode = field(kw_only=False)
    made: DataNode = field(kw_only=False)
    found: DataNode = field(kw_only=False)

    does = "fill in"

    def run(self, call: Call) -> Sequence[Column]:
        missing, found = call.truths(self.missing), call.columns[self.found.key]
        if missing.all():
            return [call.input(self.made)]
        found = found.to_gpu() if call.on_gpu else found
        if not missing.any():
            return [found]
        parts = (call.input(self.made), np.flatnonzero(missing)), (found, np.flatnonzero(~missing))
        if parts[0][0].form != found.form:
            raise TypeError(f"some samples are {parts[0][0].form}, and others {found.form}")
        return [Column.interleaved([(rows, column.take(rows)) for column, rows in parts])]
