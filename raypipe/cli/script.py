"""From `script.py:function` and options to a pipeline."""

import argparse
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from raypipe.errors import GraphError, did_you_mean
from raypipe.pipeline import Pipeline

Factory = Callable[..., Pipeline]


def load(target: str) -> Factory:
    """A script's `if __name__ == "__main__"` block does not run. Its functions travel to actors by value."""
    path, _, name = target.rpartition(":") if not os.path.isfile(target) else (target, "", "")
    if not os.path.isfile(path):
        raise GraphError(f"There is no script at {path or target}. Name one as in train.py:pipeline.")
    sys.path.insert(0, str(Path(path).absolute().parent))
    names = runpy.run_path(path, run_name="__raypipe_script__")
    factories = {own: value for own, value in names.items() if callable(value) and _makes_pipelines(value)}
    if not name and len(factories) == 1:
        return next(iter(factories.values()))
    if name not in factories:
        problem = f"has no @pipeline_def named {name!r}.{did_you_mean(name, factories)}" if name else "needs :function."
        raise GraphError(f"{path} {problem} It has {list(factories) or 'none'}.")
    return factories[name]


def _makes_pipelines(function: Callable[..., Any]) -> bool:
    return getattr(getattr(function, "__signature__", None), "return_annotation", None) is Pipeline


def make(factory: Factory, words: Sequence[str], program: str) -> Pipeline:
    """Each of the function's arguments, and of `Pipeline`'s, is an option."""
    parser = argparse.ArgumentParser(program, description=inspect.getdoc(factory), allow_abbrev=False, add_help=False)
    parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            flag = f"--{name.replace('_', '-')}"
            parser.add_argument(flag, dest=name, default=argparse.SUPPRESS, **_option(parameter))
    return factory(**vars(parser.parse_args(words)))


def _option(parameter: inspect.Parameter) -> dict[str, Any]:
    is_required = parameter.default is parameter.empty
    default = f"default: {parameter.default!r}".replace("%", "%%")
    option = {"required": is_required, "help": None if is_required else default}
    if get_origin(parameter.annotation) is Literal:
        return {**option, "choices": get_args(parameter.annotation)}
    for kind in parameter.annotation, *get_args(parameter.annotation), type(parameter.default):
        if kind is bool:
            return {**option, "action": argparse.BooleanOptionalAction}
        if kind in (int, float, str, Path):
            return {**option, "type": kind}
    return {**option, "type": _untyped}


def _untyped(word: str) -> Any:
    """JSON, such as 3 or [224, 224], unless a file has that name. Anything else is text."""
    with suppress(ValueError):
        return word if os.path.exists(word) else json.loads(word)
    return word
