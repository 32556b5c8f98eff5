"""The operators that an augmentation policy is built from. A sample passes through only the steps that it drew."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints, allocate
from raypipe.fn.image.cut import copy_rows
from raypipe.fn.image.layouts import with_layout
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, RandomOperator, operator


def _indices(call: Call, node: DataNode, count: int) -> Ints:
    column = call.host_input(node)
    if column.dtype.kind not in "iub" or (column.sizes != 1).any():
        raise TypeError("an index must be one integer for each sample")
    values = column.data[column.starts].astype(np.int64)
    call.require((values >= 0) & (values < count), lambda row: f"{values[row]} is not from 0 to {count - 1}.")
    return values


@operator("_draw_steps")
class DrawSteps(RandomOperator):
    """For each stage, three outputs: the augmentation (`skip` for none), its magnitude bin, and a sign of 0 or 1."""

    options: NDArray[Any]
    """For each option and stage: an augmentation, a bin, and the probability that it is applied."""
    skip: int
    draws_once: bool
    """Whether a sample keeps one option through all stages."""

    devices = ("cpu",)
    is_light = True

    @property
    def output_count(self) -> int:
        return 3 * self.options.shape[1]

    def run(self, call: Call) -> Sequence[Column]:
        count, stages, _ = self.options.shape
        option, luck, sign = call.uniform(3 * stages).reshape(len(call), stages, 3).T
        chosen = ((option[:1] if self.draws_once else option) * count).astype(np.int64)
        which, bins, chance = np.moveaxis(self.options[chosen, np.arange(stages)[:, None]], -1, 0)
        outputs = np.stack([np.where(luck < chance, which, self.skip), bins, sign < 0.5], 1).astype(np.int32)
        return [Column.from_array(values) for values in outputs.reshape(-1, len(call))]


@operator("_pick")
class Pick(Operator):
    """Each sample's entry of a constant table."""

    indices: tuple[DataNode, ...] = field(kw_only=False)
    table: NDArray[Any]

    devices = ("cpu",)
    is_light = True

    def run(self, call: Call) -> Sequence[Column]:
        places = tuple(_indices(call, node, count) for node, count in zip(self.indices, self.table.shape, strict=False))
        return [Column.from_array(self.table[places])]


@operator("_cases")
class Cases(Operator):
    """A guard for each value of the index."""

    index: DataNode = field(kw_only=False)
    count: int

    devices = ("cpu",)
    is_light = True

    @property
    def output_count(self) -> int:
        return self.count

    def run(self, call: Call) -> Sequence[Column]:
        taken = _indices(call, self.index, self.count) == np.arange(self.count)[:, None]
        like = Column.from_array(taken[0])
        return [like.with_data(rows) for rows in taken]


@operator("_join")
class Join(Operator):
    """Each sample's value from the case that it took, with one copy however many cases there are."""

    index: DataNode = field(kw_only=False)
    cases: tuple[DataNode, ...] = field(kw_only=False)
    layouts: Sequence[str] = ()
    """If given, a value without a layout gets one of these, as it does in most image operators."""

    def inputs_for_all_rows(self) -> Iterator[DataNode]:
        yield self.index

    def run(self, call: Call) -> Sequence[Column]:
        index, parts = _indices(call, self.index, len(self.cases)), []
        for case in np.unique(index).tolist():
            rows, column = np.flatnonzero(index == case), call.input(self.cases[case])
            column = with_layout(column, self.layouts) if self.layouts and not column.layout else column
            parts.append((rows, column.take(rows)))
        if len(forms := {part.form for _, part in parts}) > 1:
            raise TypeError(f"the cases must agree, but they give {' and '.join(sorted(forms))}")
        like = parts[0][1]
        shapes = np.empty((len(call), like.ndim), np.int64)
        for rows, part in parts:
            shapes[rows] = part.shapes
        data = allocate(int(shapes.prod(1).sum()), like.dtype, call.on_gpu)
        result = Column.packed_in(data, shapes, like.layout, like.kind)
        for rows, part in parts:
            copy_rows(call, part, result.take(rows))
        return [result]
