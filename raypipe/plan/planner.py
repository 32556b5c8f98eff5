"""The planner's passes, in order."""

from collections import Counter
from dataclasses import replace

from raypipe.graph.filters import sections
from raypipe.graph.graph import Graph
from raypipe.graph.operator import Operator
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
    uses = Counter(node.key for node in (*outputs, *(node for op in operators for node in op.edges())))
    live = frozenset(node.key for node in outputs)
    finishing = _finishing(operators, uses, live) if fused and remote else []
    groups = place([operator for operator in operators if operator not in finishing], fused, remote)
    groups += [(Placement(), finishing)] if finishing else []
    stages: list[Stage] = []
    for number, (placement, members) in reversed(list(enumerate(groups))):
        steps: list[Step] = []
        for chain in reversed(fuse(members, uses)):
            steps.insert(0, Step(chain, live))
            live |= {node.key for operator in chain for node in operator.edges()}
        name = placement.stage or f"{number}:{_plain_name(members[0])}"
        if placement.stage and not fused:
            name += f"/{number}:{_plain_name(members[0])}"
            if not members[0].uses_gpu and members[0].user_code is None:
                placement = replace(placement, num_gpus=None)
        stages.insert(0, Stage(name, placement, tuple(steps), in_consumer=members is finishing))
    return tuple(stages)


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


def _plain_name(operator: Operator) -> str:
    return operator.name or operator.schema.lstrip("_")
