"""A finished graph: the operators that matter, in an order in which they can run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from raypipe.graph.node import DataNode, apply
from raypipe.graph.operator import ESCAPED, Operator, as_node, covers
from raypipe.graph.sources import Reader, Stream
from raypipe.graph.trace import Trace


@dataclass(frozen=True)
class Graph:
    operators: tuple[Operator, ...]
    outputs: tuple[DataNode, ...]
    output_names: tuple[str, ...] | None
    """The keys, if the function returned a dict."""

    @classmethod
    def from_trace(cls, trace: Trace, outputs: Sequence[DataNode], names: tuple[str, ...] | None) -> Self:
        """Copy what the outputs and side effects need."""
        for node in outputs:
            if node.producer and not covers(node, None):
                node.producer.fail(ESCAPED.replace("it uses", "the pipeline returns"))
        roots = [node.producer for node in outputs] + [op for op in trace.operators if op.has_side_effects]
        needed = sorted(ancestors(roots), key=lambda operator: operator.serial)
        for operator in set(needed).difference(trace.operators):
            if operator.has_side_effects:
                operator.fail("it has side effects and was made in another pipeline, so it cannot be used here.")
        # Unused random operators count too, so that printing one does not shift the others' draws.
        random = [operator for operator in dict.fromkeys([*trace.operators, *needed]) if operator.takes_draw_index]
        draw_indices = {operator: index for index, operator in enumerate(random)}
        nodes = {
            node.key: DataNode(f"{position}.{index}", node.device)
            for position, operator in enumerate(needed)
            for index, node in enumerate(operator.outputs)
        }
        operators = tuple(operator.rewired(lambda node: nodes[node.key]) for operator in needed)
        for original, operator in zip(needed, operators, strict=True):
            if operator.draw_index is None:
                operator.draw_index = draw_indices.get(original, 0)
        return cls(operators, tuple(nodes[node.key] for node in outputs), names)

    def prepare(self) -> None:
        for operator in self.operators:
            operator.prepare()
        self.check_readers()

    def check_readers(self) -> None:
        for reader in self.readers[1:]:
            first = self.readers[0]
            if reader.order != first.order or reader.num_shards != first.num_shards:
                reader.fail(
                    "the readers of one graph share one order, so they must agree in length, shuffling, "
                    f"`repeat` and `num_shards`. This one has {reader.order} in {reader.num_shards} "
                    f"shard(s), and the first has {first.order} in {first.num_shards}."
                )

    @property
    def readers(self) -> list[Reader]:
        return [operator for operator in self.operators if isinstance(operator, Reader)]

    @property
    def streams(self) -> list[Stream]:
        return [operator for operator in self.operators if isinstance(operator, Stream)]

    @property
    def ordered_streams(self) -> list[Stream]:
        return [stream for stream in self.streams if stream.is_ordered]


def as_outputs(returned: Any) -> tuple[list[DataNode], tuple[str, ...] | None]:
    """The nodes for what a pipeline's function returned, and their names if that was a dict."""
    names = tuple(returned) if isinstance(returned, Mapping) else None
    if names is not None:
        returned = returned.values()
    elif not isinstance(returned, tuple | list):
        returned = () if returned is None else (returned,)
    nodes: dict[str, DataNode] = {}
    for node in map(as_node, returned):
        if node.key in nodes:  # each output gets its own memory
            node = apply(f"_to_{node.device}", node, attrs=node.attrs)
        nodes[node.key] = node
    return list(nodes.values()), names


def ancestors(roots: Iterable[Operator | None]) -> set[Operator]:
    found: set[Operator] = set()
    pending = list(roots)
    while pending:
        operator = pending.pop()
        if operator is not None and operator not in found:
            found.add(operator)
            pending += [node.producer for node in operator.edges()]
    return found
