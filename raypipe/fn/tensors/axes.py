"""Axes by number and by name."""

from collections.abc import Sequence

from raypipe.batch.column import Column
from raypipe.fn.checks import check_at_most_one, named_axes, numbered_axes, whole_numbers
from raypipe.graph.call import Call
from raypipe.graph.operator import Operator, operator
from raypipe.kernels.reduce import Lines
from raypipe.kernels.strided import transposed


def with_new_names(layout: str, ndim: int, places: Sequence[int], names: str | None) -> str:
    """The layout once axes have been inserted so that they end up at `places`. Unnamed ones clear it."""
    if not names:
        return ""
    if len(layout) != ndim:
        raise ValueError(f"a new axis can be named {names!r} only if the input has a layout")
    letters = list(layout)
    for place, name in sorted(zip(places, names, strict=True)):
        letters.insert(place, name)
    return "".join(letters)


def check_one_letter(owner: Operator, name: str | None) -> None:
    if name is not None and (not isinstance(name, str) or len(name) != 1):
        owner.fail(f"`axis_name` is one character, not {name!r}.")


@operator()
class OverAxes(Operator):
    axes: int | Sequence[int] | None = None
    axis_names: str | None = None

    def check(self) -> None:
        check_at_most_one(self, "axes", "axis_names")
        self._axes = None if self.axes is None else whole_numbers(self, "axes")

    def chosen_axes(self, column: Column) -> list[int]:
        """In order. All of them, unless an argument says which."""
        if self.axis_names is not None:
            return sorted(named_axes(self.axis_names, column.layout))
        return list(range(column.ndim)) if self._axes is None else sorted(numbered_axes(self._axes, column.ndim))


def lines_along(call: Call, column: Column, axes: Sequence[int]) -> tuple[Lines, list[int]]:
    """Also the order of axes that made the chosen ones neighbours. The others keep their order."""
    end = axes[-1] + 1 if axes else 0
    order = [*(axis for axis in range(end) if axis not in axes), *axes, *range(end, column.ndim)]
    return Lines(call.replica.share, transposed(call.replica.share, column, order), end - len(axes), end), order
