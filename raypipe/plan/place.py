"""Group operators into stages, and put the stages in a line."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from raypipe.graph.filters import sections
from raypipe.graph.operator import Operator
from raypipe.graph.sources import holds_windows
from raypipe.plan.stages import Placement


def place(operators: Sequence[Operator], share_stages: bool, remote: bool) -> list[tuple[Placement, list[Operator]]]:
    """A named stage is scheduled whole. Any other takes every ready operator that is placed like it."""
    groups: dict[object, list[Operator]] = {}
    for operator in operators:
        groups.setdefault(Placement.of([operator]).stage or operator, []).append(operator)
    before = _order_around_filters(operators)
    waiting = [_Unit(group, before, remote) for group in groups.values()]
    available = {key for unit in waiting for key in unit.needs}  # what no stage makes comes with the ticket
    available.difference_update(*(unit.makes for unit in waiting))
    stages: list[list[_Unit]] = []
    while waiting:
        ready = [unit for unit in waiting if unit.needs <= available]
        if not ready:
            _fail_on_cycle(waiting)
        alike = [unit for unit in ready if stages and share_stages and unit.can_join(stages[-1])]
        # Operators that read nothing go first, so that large columns do not travel through their stages.
        unit = alike[0] if alike else min(ready, key=lambda unit: (unit.uses_gpu, unit.reads_columns))
        if not alike:
            stages.append([])
        stages[-1].append(unit)
        waiting.remove(unit)
        available |= unit.makes
    return [(units[0].placement, [op for unit in units for op in unit.operators]) for units in stages]


def _order_around_filters(operators: Sequence[Operator]) -> dict[Operator, list[Operator]]:
    """What must have run before each operator, whether it reads their results or not."""
    groups = [section for section in sections(operators) if section]
    return {operator: earlier for earlier, later in pairwise(groups) for operator in later}


class _Unit:
    """Operators that must be in one stage. It makes and needs columns, by key, and finished operators."""

    def __init__(self, operators: list[Operator], before: Mapping[Operator, list[Operator]], remote: bool) -> None:
        self.operators = operators
        self.placement = Placement.of(operators)
        self.uses_gpu = any(operator.uses_gpu for operator in operators)
        self.holds_windows = remote and any(map(holds_windows, operators))
        self.is_light = all(operator.is_light for operator in operators)
        self.makes = {*operators, *(node.key for operator in operators for node in operator.outputs)}
        reads = [node.key for operator in operators for node in operator.edges()]
        self.needs = {*reads, *(earlier for operator in operators for earlier in before.get(operator, ()))} - self.makes
        self.reads_columns = not self.makes.issuperset(reads)

    def can_join(self, stage: Sequence["_Unit"]) -> bool:
        first, members = stage[0], [*stage, self]
        if self.placement != first.placement:
            return False
        # A shard keeps to one replica of a reader of blocks, but the work after it should go to any.
        if any(unit.holds_windows for unit in members) and not all(u.is_light or u.holds_windows for u in members):
            return False
        # Unplaced CPU work stays off the GPU's actors, unless it follows GPU work in the same stage.
        return bool(self.placement) or first.uses_gpu or not self.uses_gpu


def _fail_on_cycle(waiting: list[_Unit]) -> None:
    path = [waiting[0]]
    while path[-1] not in path[:-1]:
        path.append(next(unit for unit in waiting if unit.makes & path[-1].needs))
    cycle = path[path.index(path[-1]) :][::-1]
    names = [repr(unit.placement.stage) if unit.placement.stage else unit.operators[0].title for unit in cycle]
    next(unit for unit in cycle if unit.placement.stage).operators[-1].fail(
        f"the stages form a cycle: {' -> '.join(names)}. Data passes through a stage once, so give the "
        "later operators another stage name, or move those in between into the stage."
    )
