"""Make the operators above a cache run only on the rows that it lacks.

A cache belongs to a node of the cluster, so it can stand in only for operators of its own stage.
"""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import PIL
import simplejpeg

from raypipe.graph.cache import Cache
from raypipe.graph.fingerprint import digest, node_digests
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.graph.sources import Reader
from raypipe.plan.cache_steps import MISSING, CacheStep, Fill, Keep, LookUp, Stamp

Users = dict[str, list[Operator | None]]
"""Who reads each column. `None` is the consumer."""


def add_caches(stages: Sequence[list[Operator]], graph: Graph) -> None:
    """Changes the stages' lists in place."""
    for stage in stages:
        for cache in [operator for operator in stage if isinstance(operator, Cache)]:
            users: Users = defaultdict(list, {node.key: [None] for node in graph.outputs})
            for operator in (operator for own in stages for operator in own):
                for node in operator.edges():
                    users[node.key].append(operator)
            if not (skipped := _skippable(cache, stage, users)):
                continue
            above, inside = _above(cache, graph.operators), {cache, *skipped}
            shared = [node for member in skipped for node in member.outputs if not inside.issuperset(users[node.key])]
            look_up = LookUp(
                tuple(_add_stamp(cache, reader, stages) for reader in above if isinstance(reader, Reader)),
                identity_of_results=_identity(cache, above, shared, graph),
                depends_on_gpu=any(operator.uses_gpu for operator in above),
                path=cache.path,
                max_bytes=cache.max_bytes and int(cache.max_bytes),
            )
            stage[:] = _with_steps(cache, stage, skipped, shared, look_up)


def _above(cache: Cache, operators: Sequence[Operator]) -> list[Operator]:
    wanted, found = {node.key for node in cache.inputs}, list[Operator]()
    for operator in reversed(operators):
        if not isinstance(operator, CacheStep) and any(node.key in wanted for node in operator.outputs):
            wanted.update(node.key for node in operator.edges())
            found.insert(0, operator)
    return found


def _skippable(cache: Cache, stage: list[Operator], users: Users) -> list[Operator]:
    """What only the cache needs. A reader may also serve others: those outputs, such as labels, are kept too."""
    skipped = above = _above(cache, stage)

    def must_run(operator: Operator) -> bool:
        others = {user for node in operator.outputs for user in users[node.key]} - {cache, *skipped}
        guards = {node.key for member in skipped for node in member.outputs}
        if operator.has_side_effects or (operator.guard is not None and operator.guard.key not in guards):
            return True
        return not others.isdisjoint(above) if isinstance(operator, Reader) else bool(others)

    while running := list(filter(must_run, skipped)):
        skipped = [operator for operator in skipped if operator not in running]
    return skipped


def _add_stamp(cache: Cache, reader: Reader, stages: Sequence[list[Operator]]) -> DataNode:
    stamps = DataNode(f"{cache.outputs[0].key}/stamp{reader.serial}", "cpu")
    stage = next(own for own in stages if any(operator.serial == reader.serial for operator in own))
    stage.insert(0, Stamp(reader=reader, vouched=cache.version is not None).of(cache, [stamps]))
    return stamps


def _identity(cache: Cache, above: list[Operator], shared: list[DataNode], graph: Graph) -> str:
    """It differs between any two caches whose samples could differ under the same stamps."""
    sources = {reader: reader.provenance() for reader in above if isinstance(reader, Reader)}
    code = [operator.user_code for operator in above if operator.user_code is not None]
    unknown = next((reader for reader, found in sources.items() if not found), None)
    if cache.path and cache.version is None and unknown:
        cache.fail(f"on disk it needs a `version=`, since nothing would tell that {unknown.title}'s data has changed.")
    digests = node_digests(graph)[0]
    identity = [_own_code(), cache.version, *sources.values(), *(operator.uses_gpu for operator in above)]
    identity += [digests[node.key] for node in (*cache.inputs, *shared)]
    if code or unknown:  # the key tells two lambdas apart
        identity += [cache.outputs[0].key, *(getattr(one, "__qualname__", type(one).__name__) for one in code)]
        identity += [] if cache.path else [cache.token]
    return digest(ascii(identity))


@functools.cache
def _own_code() -> str:
    """Another raypipe or decoder may give other bytes, or lay the file out otherwise."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".cu", ".cuh"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return f"{own} {PIL.__version__} {simplejpeg.__version__}"


def _with_steps(
    cache: Cache, stage: list[Operator], skipped: list[Operator], shared: list[DataNode], look_up: LookUp
) -> list[Operator]:
    prefix = cache.outputs[0].key
    partial = {node.key: DataNode(f"{prefix}/made{node.key}", node.device) for node in shared}
    kept = {node.key: partial.get(node.key, node) for node in (*cache.inputs, *shared)}
    found = {key: DataNode(f"{prefix}/found{key}", "cpu") for key in kept}
    missing, stamps = DataNode(prefix + MISSING, "cpu"), DataNode(f"{prefix}/stamp", "cpu")
    look_up.of(cache, [missing, stamps, *found.values()])

    def fill(key: str, output: DataNode) -> Fill:
        return Fill(missing, kept[key], found[key]).of(cache, [output], output.device)

    steps: list[Operator] = []
    for operator in stage:
        if operator is skipped[0]:
            steps.append(look_up)
        if operator is cache:
            steps.append(keep := Keep(stamps, tuple(kept.values()), look_up=look_up).of(cache))
            keep.guard = missing
            steps += [fill(given.key, output) for given, output in zip(cache.inputs, cache.outputs, strict=True)]
        elif operator in skipped:
            steps.append(guarded := operator.rewired(lambda node: partial.get(node.key, node)))
            guarded.guard = missing if guarded.guard is None else guarded.guard
            steps += [fill(node.key, node) for node in operator.outputs if node.key in partial]
        else:
            steps.append(operator)
    return steps
