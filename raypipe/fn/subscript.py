"""Indexing a node."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator
from raypipe.kernels.strided import Places, gather, strides_of
from raypipe.kernels.subscript import ELEMENT, NEW_AXIS, OMITTED, SLICE, locate

_FAR = 1 << 62  # past any extent, and safe to add one to


@operator("_subscript")
class Subscript(Operator):
    inputs: tuple[DataNode, ...] = field(kw_only=False)
    index: Sequence[Any]
    """A list stands for a slice, "..." for itself, and "#k" for the sample's value of input k."""

    def check(self) -> None:
        if self.index.count("...") > 1:
            self.fail("an index can hold `...` only once.")

    def run(self, call: Call) -> Sequence[Column]:
        column = call.input(self.inputs[0])
        parts = self._parts(column.ndim)
        kinds = [SLICE if isinstance(part, list) else NEW_AXIS if part is None else ELEMENT for part in parts]
        bounds = np.full((len(call), len(parts), 3), OMITTED)
        for number, part in enumerate(parts):
            for place, bound in enumerate(part if isinstance(part, list) else [part]):
                if bound is not None:
                    bounds[:, number, place] = self._values(call, bound)
        tables = np.ascontiguousarray(column.shapes), strides_of(column.shapes), np.ascontiguousarray(column.starts)
        shapes, strides, starts, misfits = locate(np.array(kinds, np.int64), bounds, *tables)

        def problem(row: int) -> str:
            if kinds[misfits[row]] == SLICE:
                return "a slice's step cannot be zero."
            return f"index {bounds[row, misfits[row], 0]} is out of bounds for the shape {column.shapes[row].tolist()}."

        call.require(misfits < 0, problem)
        letters = zip(column.layout * (NEW_AXIS not in kinds), kinds, strict=False)
        layout = "".join(letter for letter, kind in letters if kind == SLICE)
        return [gather(call.replica.share, shapes, Places(column.data, starts, strides), layout)]

    def _parts(self, ndim: int) -> list[Any]:
        """The index with a whole slice for each axis that it leaves out."""
        parts = [part for part in self.index if part != "..."]
        indexed = len(parts) - parts.count(None)
        if indexed > ndim:
            raise IndexError(f"there are {indexed} indices for {ndim} dimension(s)")
        gap = self.index.index("...") if "..." in self.index else len(parts)
        parts[gap:gap] = [[]] * (ndim - indexed)
        return parts

    def _values(self, call: Call, bound: int | str) -> Any:
        if isinstance(bound, int):
            return min(max(bound, -_FAR), _FAR)
        values = call.host_input(self.inputs[int(bound[1:])]).packed()
        if values.dtype.kind not in "iu" or (values.sizes != 1).any():
            raise TypeError("a node that is used as an index must hold one integer for each sample")
        return np.minimum(values.data, _FAR) if values.dtype == np.uint64 else values.data
