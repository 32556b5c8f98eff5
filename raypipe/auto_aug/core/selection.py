"""Send each sample through one of several functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from raypipe.auto_aug.core.magnitudes import Augmentation, SignedBin, fail
from raypipe.errors import did_you_mean
from raypipe.fn.image.layouts import IMAGES_AND_VIDEOS
from raypipe.fn.image.policy_steps import Cases, DrawSteps, Join
from raypipe.graph import trace
from raypipe.graph.node import DataNode
from raypipe.graph.operator import as_node, build

Step = tuple[Augmentation, float, int | None]
"""An augmentation, the probability that it is applied, and its magnitude bin."""


def select(ops: Sequence[Callable[..., Any]], selected_op_idx: DataNode, *op_args: Any, **op_kwargs: Any) -> Any:
    """`ops[selected_op_idx](*op_args, **op_kwargs)` for each sample. A function runs only on its own samples."""
    results = _trace_cases([partial(op, *op_args, **op_kwargs) for op in ops], selected_op_idx)
    if isinstance(results[0], tuple | list):
        return tuple(build(Join, selected_op_idx, outputs) for outputs in zip(*results, strict=True))
    return build(Join, selected_op_idx, results)


def _trace_cases(cases: Sequence[Callable[[], Any]], index: DataNode) -> list[Any]:
    current = trace.current()
    if current is None or not cases:
        fail("choosing takes at least one function, inside a pipeline's definition.")
    outer, results = current.guard, []
    try:
        for current.guard, case in zip(Cases(index, count=len(cases)).record(), cases, strict=True):
            results.append(case())
    finally:
        current.guard = outer
    return results


def apply_steps(
    options: Sequence[Sequence[Step]], data: DataNode, bins: int, seed: int | None, draws_once: bool, **arguments: Any
) -> DataNode:
    """At each stage a sample takes the step of one of `options`: drawn anew, or the same one for all stages."""
    used = list(dict.fromkeys(step[0] for option in options for step in option))
    if not used:
        fail("there is no augmentation to choose from.")
    known = {name for augmentation in used for name in augmentation.taken_from(arguments)}
    for name in arguments.keys() - known:
        fail(f"no augmentation takes `{name}`.{did_you_mean(name, ('fill_value', 'interp_type', 'shape'))}")
    table = np.zeros((len(options), max(map(len, options)), 3))
    for number, option in enumerate(options):
        for stage, (augmentation, chance, bin) in enumerate(option):
            table[number, stage] = used.index(augmentation), bin or 0, chance
    drawn = build(DrawSteps, options=table, skip=len(used), draws_once=draws_once, seed=seed)
    data = as_node(data)
    for stage in range(table.shape[1]):
        which, bin_node, sign = drawn[3 * stage : 3 * stage + 3]
        cases: list[Callable[[], DataNode]] = [partial(as_node, data)] * (len(used) + 1)
        for number, augmentation in enumerate(used):
            own = set(table[(table[:, stage, 0] == number) & (table[:, stage, 2] > 0), stage, 1].tolist())
            if own:
                signed = SignedBin(int(own.pop()) if len(own) == 1 else bin_node, sign)
                cases[number] = partial(augmentation, data, magnitude_bin=signed, num_magnitude_bins=bins, **arguments)
        data = build(Join, which, _trace_cases(cases, which), layouts=IMAGES_AND_VIDEOS)
    return data


def require_count(name: str, value: int, least: int, most: float = np.inf) -> None:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        fail(f"`{name}` is a whole number from {least}{f' to {most}' * (most < np.inf)}, not {value!r}.")
