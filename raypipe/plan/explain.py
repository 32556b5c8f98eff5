"""A plan as text."""

from collections.abc import Iterator, Sequence

from raypipe.graph.graph import Graph
from raypipe.graph.operator import Operator
from raypipe.graph.scope import PLACEMENT_KEYS
from raypipe.plan.cache_steps import MISSING
from raypipe.plan.stages import Stage, Step


def describe_epochs(graph: Graph, num_epochs: int | None) -> str:
    epochs = f"{num_epochs} epoch(s)" if num_epochs else "any number of epochs"
    if not graph.readers:
        return f"{epochs} of unknown length"
    order = graph.readers[0].order
    passes = f"{order.passes} pass(es) each" + (f", {num_epochs * order.passes} in all" if num_epochs else "")
    return f"{order.size:,} samples {'shuffled' if order.shuffled else 'in order'}, {epochs} of {passes}"


def describe_stages(stages: Sequence[tuple[Stage, str]]) -> Iterator[str]:
    for stage, where in stages:
        yield f"stage {stage.name}: {where}"
        yield from (f"  {describe_step(step)}" for step in stage.steps)


def step_names(stages: Sequence[Stage]) -> dict[tuple[str, int], str]:
    """By the stage's name and the last operator's serial number, as a worker's ledger knows them."""
    return {(stage.name, step.chain[-1].serial): describe_step(step) for stage in stages for step in stage.steps}


def describe_step(step: Step) -> str:
    guard, text = step.chain[0].guard, " + ".join(map(describe, step.chain)) + " (fused)" * (len(step.chain) > 1)
    return f"{text}, if not cached" if guard is not None and guard.key.endswith(MISSING) else text


def describe(operator: Operator) -> str:
    notes = [f"{key}={value!r}" for key, value in (operator.attrs or {}).items() if key not in PLACEMENT_KEYS]
    if operator.device != "cpu":
        notes.insert(0, str(operator.device))
    return f"{operator.title} [{', '.join(notes)}]" if notes else operator.title
