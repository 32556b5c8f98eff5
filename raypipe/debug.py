"""Print from a running pipeline. The text appears where the batch is consumed, when it is delivered."""

from collections.abc import Sequence
from dataclasses import field

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Effect, build, operator

__all__ = ["print_tensor_op", "print_tensor_size_op"]


@operator("_print")
class Print(Effect):
    input: DataNode = field(kw_only=False)
    heading: str
    shapes_only: bool

    devices = ("cpu",)

    def run(self, call: Call) -> Sequence[Column]:
        lines = [f"-----{self.heading}-----", f"size: {len(call)}"]
        if self.shapes_only:
            suffix, values = ".shape", [tuple(shape) for shape in call.columns[self.input.key].shapes.tolist()]
        else:
            suffix, values = "", call.input(self.input).values()
        lines += [f"{self.heading}[{row}]{suffix}: \n{value}" for row, value in enumerate(values)]
        call.printed = "\n".join([*lines, "-----"])
        return ()


def print_tensor_op(node: DataNode, name: str) -> None:
    """Print each sample of `node`."""
    build(Print, node, heading=str(name), shapes_only=False)


def print_tensor_size_op(node: DataNode, name: str) -> None:
    """Print the shape of each sample of `node`."""
    build(Print, node, heading=str(name), shapes_only=True)
