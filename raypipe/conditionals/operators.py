"""The operators that an `if` becomes. What is made in a branch is guarded, and runs only on its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace

import numpy as np

from raypipe.batch.column import Column, array_module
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
        parts = call.input(self.first).take(took_first).packed(), call.input(self.second).take(~took_first).packed()
        forms = [f"{part.ndim}-D {part.dtype} {part.kind} with layout {part.layout!r}" for part in parts]
        if forms[0] != forms[1]:
            raise TypeError(f"one branch gives {forms[0]}, and the other {forms[1]}")
        data = array_module(parts[0].data).concatenate([part.data for part in parts])
        shapes = np.concatenate([part.shapes for part in parts])
        starts = np.concatenate([parts[0].starts, parts[1].starts + parts[0].data.size])
        rows = np.concatenate([np.flatnonzero(took_first), np.flatnonzero(~took_first)])
        return [replace(parts[0], data=data, shapes=shapes, starts=starts).take(rows.argsort())]
