"""Graphs as JSON. Python code is stored as its import path, never as a pickle."""

import base64
import dataclasses
import functools
import importlib
import inspect
import json
import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from raypipe.errors import GraphError
from raypipe.graph.graph import Graph
from raypipe.graph.node import OPERATORS, DataNode
from raypipe.graph.operator import Operator

FORMAT, VERSION = "raypipe-graph", 1


def dumps(graph: Graph, settings: Mapping[str, Any]) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "settings": encode(settings),
        "operators": [_encode_operator(operator) for operator in graph.operators],
        "outputs": [node.key for node in graph.outputs],
        "output_names": graph.output_names,
    }
    return json.dumps(document, allow_nan=False)


def _encode_operator(operator: Operator) -> dict[str, Any]:
    try:
        arguments = {name: encode(value) for name, value in operator.arguments().items()}
    except TypeError as error:
        operator.fail(f"it cannot be serialized: {error}.")
    return {"operator": operator.schema, "draw_index": operator.draw_index, "arguments": arguments}


def encode(value: Any) -> Any:
    """JSON's own values stay as they are. Any other becomes an object whose first key says what it is."""
    if isinstance(value, DataNode):
        return {"node": value.key}
    if isinstance(value, Operator):  # a source of a mix
        return _encode_operator(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": encode(value.ravel().tolist()), "dtype": value.dtype.name, "shape": value.shape}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, list | range | np.ndarray):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if hasattr(value, "__qualname__"):
        return {"import": _import_path(value)}
    if hasattr(value, "to_json") and hasattr(value, "from_json"):
        return {"object": _import_path(type(value)), "json": value.to_json()}
    if getattr(value, "__dict__", True) or hasattr(value, "__slots__") or isinstance(value, functools.partial):
        raise TypeError(f"`{type(value).__qualname__}` holds state, so it needs `to_json` and `from_json`")
    return {"object": _import_path(type(value))}


def _import_path(code: Any) -> str:
    path = f"{getattr(code, '__module__', None)}:{code.__qualname__}"
    try:
        if _find(path) is code:
            return path
    except (ImportError, AttributeError):
        pass
    raise TypeError(f"`{code.__qualname__}` cannot be imported by name; define it at the top level of a module")


def _find(path: str) -> Any:
    module, _, name = path.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


class Loader:
    """Reads what `dumps` wrote."""

    def __init__(self, text: str | bytes, trusted_modules: Collection[str]) -> None:
        try:
            self._document = json.loads(text)
        except ValueError as error:
            raise GraphError(f"This is not a serialized raypipe graph: {error}.") from None
        if not isinstance(self._document, dict) or self._document.get("format") != FORMAT:
            raise GraphError("This is not a serialized raypipe graph.")
        if (version := self._document.get("version")) != VERSION:
            raise GraphError(f"This graph has format version {version}, and this raypipe reads {VERSION}. Upgrade it.")
        self._trusted = [trusted_modules] if isinstance(trusted_modules, str) else list(trusted_modules)
        self._nodes: dict[str, DataNode] = {}

    @contextmanager
    def damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, IndexError, AttributeError) as error:
            raise GraphError(f"The serialized graph is damaged: {error!r}.") from error

    def settings(self) -> dict[str, Any]:
        return self._decode(self._document["settings"])

    def trace(self) -> list[Any]:
        """Make the operators in the current pipeline, and return the arguments for its `set_outputs`."""
        for position, entry in enumerate(self._document["operators"]):
            self._nodes.update({f"{position}.{index}": node for index, node in enumerate(self._make(entry).outputs)})
        outputs, names = [self._nodes[key] for key in self._document["outputs"]], self._document["output_names"]
        return outputs if names is None else [dict(zip(names, outputs, strict=True))]

    def _make(self, entry: Mapping[str, Any]) -> Operator:
        if entry["operator"] not in OPERATORS:
            raise GraphError(f"This raypipe has no operator {entry['operator']!r}. Upgrade it.")
        cls = OPERATORS[entry["operator"]]
        arguments = {name: self._decode(value) for name, value in entry["arguments"].items()}
        hidden = {field.name: arguments.pop(field.name) for field in dataclasses.fields(cls) if not field.init}
        operator = cls(**arguments)
        vars(operator).update(hidden, draw_index=entry["draw_index"])
        operator.record()
        return operator

    def _decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self._decode(item) for item in value]
            case {"node": key}:
                return self._nodes[key]
            case {"operator": _}:
                return self._make(value)
            case {"array": items, "dtype": dtype, "shape": shape}:
                return np.array(self._decode(items), dtype).reshape(shape)[()]
            case {"float": text}:
                return float(text)
            case {"bytes": text}:
                return base64.b64decode(text)
            case {"tuple": items}:
                return tuple(self._decode(items))
            case {"dict": pairs}:
                return dict(self._decode(pairs))
            case {"import": path}:
                return self._import(path)
            case {"object": path, "json": state}:
                return self._import(path).from_json(state)
            case {"object": path} if inspect.isclass(cls := self._import(path)):
                return cls()
            case dict():
                raise GraphError(f"The serialized graph is damaged: {value} is no value.")
        return value

    def _import(self, path: str) -> Any:
        module = path.partition(":")[0]
        if not any(f"{module}.".startswith(f"{trusted}.") for trusted in self._trusted):
            raise GraphError(f"This graph runs {path}. If you trust that code, pass trusted_modules=[{module!r}].")
        try:
            code = _find(path)
            if _import_path(code) == path:  # not something that the module merely imported
                return code
        except (ImportError, AttributeError, TypeError) as error:
            raise GraphError(f"The graph's {path} cannot be imported: {error}.") from error
        raise GraphError(f"The graph's {path} is not defined in {module}.")
