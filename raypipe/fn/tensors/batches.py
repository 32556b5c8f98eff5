"""Operators that move samples within a batch.

An index is a sample's place in the whole batch, so it keeps its meaning in a branch and after others have been dropped.
"""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column
from raypipe.fn.checks import whole_numbers
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, RandomOperator, expose, operator
from raypipe.kernels.strided import gather, places_of


@operator("permute_batch")
class PermuteBatch(Operator):
    """Sample `i` of the result is sample `indices[i]` of the batch.

    If that one is absent (skipped, filtered, in another branch, or past the end of a short batch), it is sample `i`.
    """

    input: DataNode = field(kw_only=False)
    indices: int | Sequence[int] | DataNode

    is_light = True

    @property
    def sees_the_batch(self) -> bool:
        return True

    def check(self) -> None:
        self._listed = None if isinstance(self.indices, DataNode) else np.array(whole_numbers(self, "indices"))

    def run(self, call: Call) -> Sequence[Column]:
        size = max(call.ticket.batch_size, len(call.ticket.keys))
        if self._listed is not None and len(self._listed) != size:
            raise ValueError(f"`indices` has {len(self._listed)} value(s) for batches of {size}")
        indices = call.scalars("indices", np.int64) if self._listed is None else self._listed[call.rows]
        call.require(indices.view(np.uint64) < size, lambda row: f"a batch of {size} has no sample {indices[row]}.")
        if len(call) < size:
            own, places = np.arange(len(call)), np.full(size, -1)
            places[call.rows] = own
            indices = np.where(places[indices] < 0, own, places[indices])
        chosen = call.input(self.input).take(indices)
        if chosen.on_gpu and chosen.kind == "tensor":  # one launch now, in place of one for each sample later
            return [gather(call.replica.share, chosen.shapes, places_of(chosen), chosen.layout)]
        return [chosen]


@operator("batch_permutation")
class BatchPermutation(RandomOperator):
    """Random INT32 indices for `permute_batch`: a permutation, or with `allow_repetitions` independent draws.

    With `no_fixed_points` no sample gets its own index, unless it is alone.
    """

    allow_repetitions: bool = False
    no_fixed_points: bool = False

    devices = ("cpu",)
    is_light = True

    @property
    def sees_the_batch(self) -> bool:
        return True

    def run(self, call: Call) -> Sequence[Column]:
        draws, count = call.uniform(1), len(call)
        if self.allow_repetitions and self.no_fixed_points:
            chosen = (np.arange(count) + 1 + (draws * (count - 1)).astype(np.int64)) % count
        elif self.allow_repetitions:
            chosen = (draws * count).astype(np.int64)
        else:
            chosen = draws.argsort(kind="stable")
            if self.no_fixed_points:  # each takes the next one around a random ring
                chosen[chosen.copy()] = np.roll(chosen, 1)
        return [Column.from_array(call.rows[chosen].astype(np.int32))]


permute_batch, batch_permutation = expose(PermuteBatch), expose(BatchPermutation)
