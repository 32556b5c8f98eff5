"""Compute once what a graph computes twice, unless it is random or has side effects."""

from collections.abc import Sequence
from typing import Any

from raypipe.graph.filters import SampleFilter
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator


def merge_repeats(operators: Sequence[Operator], outputs: Sequence[DataNode]) -> list[Operator]:
    delivered = {node.key for node in outputs}  # each output keeps a column of its own
    twins: dict[str, DataNode] = {}
    kept: dict[object, Operator] = {}
    for original in operators:
        if isinstance(original, SampleFilter):  # a whole-batch operator gives other results after it
            kept = {earlier: earlier for earlier in kept.values()}
        operator = original.rewired(lambda node: twins.get(node.key, node))
        is_unique = operator.is_random or operator.has_side_effects or operator.is_source
        signature: object = operator if is_unique else (operator.schema, _hashable(operator.arguments()))
        if signature in kept and delivered.isdisjoint(node.key for node in operator.outputs):
            twins.update(zip((node.key for node in operator.outputs), kept[signature].outputs, strict=True))
        else:
            kept[operator if signature in kept else signature] = operator
    return list(kept.values())


def _hashable(value: Any) -> object:
    if isinstance(value, DataNode):
        return DataNode, value.key
    if isinstance(value, list | tuple | dict):
        return tuple(map(_hashable, value.items() if isinstance(value, dict) else value))
    return repr(value) if isinstance(value, str | int | float | None) else id(value)
