"""`fn.filter`."""

from collections.abc import Sequence
from dataclasses import field

from raypipe.batch.column import Column
from raypipe.graph.call import Call
from raypipe.graph.filters import SampleFilter
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator


@operator("filter")
class Filter(SampleFilter):
    """Drop the samples whose `keep` is false or zero, from all outputs together. It returns nothing.

    Operators that are made after it do not run on those samples. The batch is shorter, even empty, and no
    step is lost. Inside a branch of an `if`, it judges only that branch's samples.
    """

    keep: DataNode = field(kw_only=False)

    def run(self, call: Call) -> Sequence[Column]:
        call.filtered = ~call.truths(self.keep)
        return ()


filter = expose(Filter)
