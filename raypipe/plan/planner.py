"""The planner's passes, in order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raypipe.graph.cache import Cache
from raypipe.graph.filters import sections
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.plan.cache_steps import CacheStep, LookUp
from raypipe.plan.caching import add_caches
from raypipe.plan.fuse import fuse
from raypipe.plan.merge import merge_repeats
from raypipe.plan.place import place
from raypipe.plan.stages import Placement, Stage, Step


def make_plan(graph: Graph, fused: bool, remote: bool) -> tuple[Stage, ...]:
    """Stages in a line. Columns that a later stage needs pass through those in between."""
    outputs, pulled = graph.outputs, graph.ordered_streams
    operators = [operator for section in sections(graph.operators) for operator in section if operator not in pulled]
    if fused:
        operators = merge_repeats(operators, outputs)
    live = frozenset(node.key for node in outputs)
    finishing = _finishing(operators, _uses(operators, outputs), live) if fused and remote else []
    share_stages = fused or any(isinstance(operator, Cache) for operator in operators)
    groups = place([operator for operator in operators if operator not in finishing], share_stages, remote)
    groups += [(Placement(), finishing)] if finishing else []
    add_caches([members for _, members in groups], graph)
    if not fused:
        groups = [(placement, part) for placement, members in groups for part in _split(members)]
    uses = _uses([operator for _, members in groups for operator in members], outputs)
    stages: list[Stage] = []
    for number, (placement, members) in reversed(list(enumerate(groups))):
        steps: list[Step] = []
        for chain in reversed(fuse(members, uses) if fused else [(member,) for member in members]):
            steps.insert(0, Step(chain, live))
            live |= {node.key for operator in chain for node in operator.edges()}
        name = placement.stage or f"{number}:{_plain_name(members)}"
        if placement.stage and not fused:
            name += f"/{number}:{_plain_name(members)}"
            if not any(member.uses_gpu or member.user_code is not None for member in members):
                placement = replace(placement, num_gpus=None)
        stages.insert(0, Stage(name, placement, tuple(steps), in_consumer=members is finishing))
    return tuple(stages)


def _uses(operators: Sequence[Operator], outputs: Sequence[DataNode]) -> Counter[str]:
    return Counter(node.key for node in (*outputs, *(node for operator in operators for node in operator.edges())))


def _split(members: list[Operator]) -> list[list[Operator]]:
    """A stage for each operator, unless a cache needs them on one node."""
    return [members] if any(isinstance(member, LookUp) for member in members) else [[member] for member in members]


def _finishing(operators: list[Operator], uses: Counter[str], outputs: frozenset[str]) -> list[Operator]:
    """The consumer must copy a batch out of Ray's store anyway. Widening it then ships a quarter of the bytes."""
    if any(operator.uses_gpu for operator in operators):
        return []
    return [
        operator
        for operator in sections(operators)[-1]
        if operator.only_widens
        and not Placement.of([operator])
        and all(node.key in outputs and uses[node.key] == 1 for node in operator.outputs)
    ]


def _plain_name(members: list[Operator]) -> str:
    first = next((member for member in members if not isinstance(member, CacheStep)), members[0])
    return first.name or first.schema.lstrip("_")
