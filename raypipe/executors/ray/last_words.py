"""A note in Ray's key-value store of which sample an actor is about to try. It outlives a crash."""

import json

from ray.experimental import internal_kv

from raypipe.runtime.envelope import Envelope

_NAMESPACE = b"raypipe"


def leave(token: str, row: int, alone: Envelope | None = None) -> None:
    name = alone.sample_name(0) if alone and len(alone.rows) else ""
    internal_kv._internal_kv_put(token, json.dumps([row, name]), namespace=_NAMESPACE)


def take(token: str) -> tuple[int | None, str]:
    note = internal_kv._internal_kv_get(token, namespace=_NAMESPACE)
    internal_kv._internal_kv_del(token, namespace=_NAMESPACE)
    return json.loads(note) if note else (None, "")
