"""Operators that move samples within a batch.

An index is a sample's place in the whole batch, so it keeps its meaning in a branch and after others have been dropped.
"""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints
from raypipe.fn.checks import whole_numbers
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, RandomOperator, expose, operator
from raypipe.jit import kernel
from raypipe.kernels.strided import gather, places_of


@operator()
class AmongNeighbours(Operator):
    is_light = True

    @property
    def sees_the_batch(self) -> bool:
        return True

    @property
    def keeps_steps_apart(self) -> bool:
        return False


@kernel
def _partners(indices: Ints, is_listed: bool, size: int, rows: Ints, bounds: Ints) -> Ints:
    """Which of `rows` each takes its sample from, or -1 for a bad index. A listed index goes by the row in its step."""
    places, partners, step = np.full(bounds[-1], -1), np.empty(len(rows), np.int64), 0
    places[rows] = np.arange(len(rows))
    for own, row in enumerate(rows):
        while row >= bounds[step + 1]:
            step += 1
        index = indices[row - bounds[step] if is_listed else own]
        is_there = 0 <= index < bounds[step + 1] - bounds[step] and places[bounds[step] + index] >= 0
        partners[own] = places[bounds[step] + index] if is_there else own if 0 <= index < size else -1
    return partners


@operator("permute_batch")
class PermuteBatch(AmongNeighbours):
    """Sample `i` of the result is sample `indices[i]` of the batch.

    If that one is absent (skipped, filtered, in another branch, or past the end of a short batch), it is sample `i`.
    """

    input: DataNode = field(kw_only=False)
    indices: int | Sequence[int] | DataNode

    def check(self) -> None:
        self._listed = None if isinstance(self.indices, DataNode) else np.array(whole_numbers(self, "indices"))

    def run(self, call: Call) -> Sequence[Column]:
        size = max(call.ticket.batch_size, 0 if call.ticket.bounds else len(call.ticket.keys))
        if self._listed is not None and len(self._listed) != size:
            raise ValueError(f"`indices` has {len(self._listed)} value(s) for batches of {size}")
        indices = call.scalars("indices", np.int64) if self._listed is None else self._listed
        partners = _partners(indices.copy(), self._listed is not None, size, call.rows.copy(), call.step_bounds)
        asked = indices if self._listed is None else indices[call.rows % size]
        call.require(partners >= 0, lambda row: f"a batch of {size} has no sample {asked[row]}.")
        chosen = call.input(self.input).take(partners)
        if chosen.on_gpu and chosen.kind == "tensor":  # one launch now, in place of one for each sample later
            return [gather(call.replica.share, chosen.shapes, places_of(chosen), chosen.layout)]
        return [chosen]


@kernel
def _draw_indices(draws: NDArray[np.float64], rows: Ints, bounds: Ints, repeats: bool, all_move: bool) -> NDArray[Any]:
    indices, cuts = np.empty(len(rows), np.int32), np.searchsorted(rows, bounds)
    for step in range(len(bounds) - 1):
        first, count = cuts[step], cuts[step + 1] - cuts[step]
        order = np.empty(0, np.int64) if repeats else np.argsort(draws[first : first + count], kind="mergesort")
        for place in range(count):
            if repeats:
                draw = draws[first + place]
                taker, taken = place, (place + 1 + int(draw * (count - 1))) % count if all_move else int(draw * count)
            else:  # if all must move, each takes the one before it around a random ring
                taker, taken = (order[place], order[place - 1]) if all_move else (place, order[place])
            indices[first + taker] = rows[first + taken] - bounds[step]
    return indices


@operator("batch_permutation")
class BatchPermutation(AmongNeighbours, RandomOperator):
    """Random INT32 indices for `permute_batch`: a permutation, or with `allow_repetitions` independent draws.

    With `no_fixed_points` no sample gets its own index, unless it is alone.
    """

    allow_repetitions: bool = False
    no_fixed_points: bool = False

    devices = ("cpu",)

    def run(self, call: Call) -> Sequence[Column]:
        rules = bool(self.allow_repetitions), bool(self.no_fixed_points)
        return [Column.from_array(_draw_indices(call.uniform(1), call.rows.copy(), call.step_bounds, *rules))]


permute_batch, batch_permutation = expose(PermuteBatch), expose(BatchPermutation)
