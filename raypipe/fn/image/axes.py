"""Axes that an operator's arguments refer to, by number or by name."""

from collections.abc import Sequence

import numpy as np

from raypipe.batch.column import Ints
from raypipe.fn.checks import named_axes, numbered_axes
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator


@operator()
class AlongAxes(Operator):
    axes: int | Sequence[int] | DataNode | None = None
    axis_names: str | None = None

    def check(self) -> None:
        super().check()
        if self._has_numbers and self.axis_names:
            self.fail("give either `axes` or `axis_names`.")

    @property
    def _has_numbers(self) -> bool:
        return isinstance(self.axes, DataNode) or (self.axes is not None and np.size(self.axes) > 0)

    def chosen_axes(self, call: Call, layout: str, ndim: int, usual_names: str, usual: Sequence[int]) -> Ints:
        """A row for each sample. With neither argument: `usual_names` if the layout has them, or else `usual`."""
        if isinstance(self.axes, DataNode):
            axes = call.vectors("axes", np.int64)
            for row, own in enumerate(axes.tolist()):
                try:
                    numbered_axes(own, ndim)
                except ValueError as error:
                    call.reject(row, f"{error}.")
            call.stop_if_rejected()
            return axes % ndim
        if self._has_numbers:
            usual = np.ravel(np.array(self.axes, np.int64)).tolist()
        elif self.axis_names or (usual_names and set(usual_names) <= set(layout)):
            usual = named_axes(self.axis_names or usual_names, layout)
        return np.array([numbered_axes(usual, ndim)], np.int64).repeat(len(call), 0)
