"""What image operators share. A chain of them is drawn in one pass, and one alone is a chain of one."""

from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar

from raypipe.batch.column import Column
from raypipe.fn.image.draw import draw
from raypipe.fn.image.view import LAYOUTS, View
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator


@operator()
class ImageOperator(Operator):
    input: DataNode = field(kw_only=False)

    layouts: ClassVar[Sequence[str]] = LAYOUTS

    def open(self, call: Call) -> View:
        """The view that a chain begins with, if this operator is its first."""
        column = call.columns[self.input.key]
        in_place = column.is_mapped and not call.on_gpu  # the kernels read only the pixels that they need
        return View.of_column(column if in_place else call.place(column), self.layouts)

    def change(self, view: View, call: Call) -> None:
        raise NotImplementedError

    @property
    def resizes(self) -> bool:
        return False

    @property
    def ends_chain(self) -> bool:
        return False

    def extends(self, chain: Sequence[Operator]) -> bool:
        return all(
            isinstance(earlier, ImageOperator)
            and earlier.uses_gpu == self.uses_gpu
            and earlier.guard is self.guard
            and not earlier.ends_chain
            and not (earlier.resizes and self.resizes)
            for earlier in chain
        )

    def run(self, call: Call) -> Sequence[Column]:
        chain = [member for member in call.chain if isinstance(member, ImageOperator)]
        call.operator = chain[0]
        view = chain[0].open(call)
        for call.operator in chain:
            call.operator.change(view, call)
        call.operator = chain[0]  # what can still go wrong is decoding
        return [draw(view, call), *view.other_outputs]
