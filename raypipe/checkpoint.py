"""An iterator's position as a few hundred bytes of JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from raypipe.errors import CheckpointError
from raypipe.runtime.feed import Feed
from raypipe.runtime.route import Route
from raypipe.sampling.schedule import Position

FORMAT, VERSION = "raypipe-checkpoint", 1


@dataclass(frozen=True)
class Progress:
    """What the consumer has received."""

    position: Position
    stream_states: tuple[Any, ...] = ()
    errors: int = 0
    """Bad samples so far in this epoch."""


def save(route: Route, progress: Progress, fingerprint: str) -> dict[str, Any]:
    schedule, position = route.schedule, progress.position
    return {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint": fingerprint,
        "seed": route.seed,
        "shuffle_seed": schedule.shuffle_seed if schedule else 0,
        "epoch": position.epoch,
        "splits": schedule.history(position) if schedule else [[1, route.batch_size, "partial", position.step]],
        "streams": list(progress.stream_states),
        "errors": progress.errors,
    }


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise CheckpointError(f"`checkpoint` takes the text that `Pipeline.checkpoint` gave: {error}.") from None


def load(state: Any, route: Route, fingerprint: str, keeps_seed: bool) -> tuple[Route, Progress]:
    """A pipeline that was given a seed keeps it, so that one rank's state can restore ranks with other seeds."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise CheckpointError("This is not a raypipe checkpoint.")
    if state.get("version") != VERSION:
        raise CheckpointError(f"This checkpoint has version {state.get('version')}; this raypipe reads {VERSION}.")
    if state.get("fingerprint") != fingerprint:
        raise CheckpointError(
            "This checkpoint belongs to another data set or graph: a file name, a label, an operator or one of its "
            "arguments has changed. To go on with the new one from the start of an epoch, use "
            f"set_epoch({state.get('epoch')}) instead."
        )
    try:
        return _load(state, route, keeps_seed)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise CheckpointError(f"This checkpoint cannot be used: {error}.") from error


def _load(state: Mapping[str, Any], route: Route, keeps_seed: bool) -> tuple[Route, Progress]:
    schedule, epoch, (shards, batch_size, _, step) = route.schedule, int(state["epoch"]), state["splits"][-1]
    if epoch < 0 or step < 0:
        raise ValueError("its position is negative")
    layout = schedule.split.shards if schedule else 1, route.batch_size
    if step and (route.feeds or not schedule) and (shards, batch_size) != layout:
        raise ValueError(f"an external source resumes only with the same {shards} shard(s) and batch size {batch_size}")
    if schedule:
        schedule, step = schedule.resumed(epoch, state["splits"], int(state["shuffle_seed"]))
    position, states = Position(epoch, step), tuple(state["streams"])
    saved: list[Any] = [(position, one) for one in states] or [None] * len(route.feeds)
    feeds = [Feed(feed.stream, route.batch_size, one) for feed, one in zip(route.feeds, saved, strict=True)]
    route = replace(route, schedule=schedule, feeds=feeds, seed=route.seed if keeps_seed else int(state["seed"]))
    return route, Progress(position, states, int(state["errors"]))
