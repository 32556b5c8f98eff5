"""`node.gpu()` and `node.cpu()`."""

from collections.abc import Sequence
from dataclasses import field

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, operator


@operator("_to_gpu")
class ToGpu(Operator):
    input: DataNode = field(kw_only=False)

    devices = ("gpu",)
    is_light = True

    def run(self, call: Call) -> Sequence[Column]:
        return [call.input(self.input)]


@operator("_to_cpu")
class ToCpu(ToGpu):
    devices = ("cpu",)
