"""The operators that an `if` becomes. What is made in a branch is guarded, and runs only on its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator


@operator("_if")
class Test(Operator):
    """Whether each sample's condition has the truth value `wanted`."""

    condition: DataNode = field(kw_only=False)
    wanted: bool

    devices = ("cpu",)
    is_light = True

    def run(self, call: Call) -> Sequence[Column]:
        return [Column.from_array(call.truths(self.condition) == self.wanted)]


@operator("_merge")
class Merge(Operator):
    """Each sample's value from the branch that it took."""

    took_first: DataNode = field(kw_only=False)
    first: DataNode = field(kw_only=False)
    second: DataNode = field(kw_only=False)

    def inputs_for_all_rows(self) -> Iterator[DataNode]:
        yield self.took_first

    def run(self, call: Call) -> Sequence[Column]:
        took_first = call.host_input(self.took_first).dense()
        if took_first.all() or not took_first.any():
            return [call.input(self.first if took_first.all() else self.second)]
        branches = (self.first, np.flatnonzero(took_first)), (self.second, np.flatnonzero(~took_first))
        parts = [(rows, call.input(node).take(rows)) for node, rows in branches]
        if parts[0][1].form != parts[1][1].form:
            raise TypeError(f"one branch gives {parts[0][1].form}, and the other {parts[1][1].form}")
        return [Column.interleaved(parts)]
