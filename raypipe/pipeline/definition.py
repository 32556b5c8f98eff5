"""`@pipeline_def`."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, overload

from raypipe.errors import did_you_mean
from raypipe.pipeline.core import Pipeline, argument_names

Factory = Callable[..., Pipeline]


@overload
def pipeline_def(function: Callable[..., Any], /, **defaults: Any) -> Factory: ...
@overload
def pipeline_def(**defaults: Any) -> Callable[[Callable[..., Any]], Factory]: ...
def pipeline_def(function: Callable[..., Any] | None = None, /, **defaults: Any) -> Any:
    """Turn a function that connects operators into one that returns a `Pipeline`.

    A keyword goes to the function if it declares it, and else to `Pipeline`. Keywords given here are
    defaults for `Pipeline`.
    """
    for name in defaults.keys() - argument_names():
        raise TypeError(f"Pipeline has no argument {name!r}.{did_you_mean(name, argument_names())}")
    if function is None:
        return functools.partial(pipeline_def, **defaults)
    title = getattr(function, "__name__", repr(function))
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise TypeError(f"{title} takes **kwargs, so its keywords cannot be told from Pipeline's. Name them.")
    own = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]

    @functools.wraps(function)
    def factory(*arguments: Any, **keywords: Any) -> Pipeline:
        settings = {name: keywords.pop(name) for name in list(keywords) if name not in own}
        for name in settings.keys() - argument_names():
            hint = did_you_mean(name, [*own, *argument_names()])
            raise TypeError(f"Neither {title} nor Pipeline has an argument {name!r}.{hint}")
        for name in keywords.keys() & argument_names():
            warnings.warn(f"{name!r} goes to {title}, which declares it, and not to Pipeline.", stacklevel=2)
        pipeline = Pipeline(**{**defaults, **settings})
        pipeline.define(function, *arguments, **keywords)
        return pipeline

    factory.__signature__ = _with_pipeline_arguments(signature, defaults)  # type: ignore[attr-defined]
    return factory


def _with_pipeline_arguments(signature: inspect.Signature, defaults: dict[str, Any]) -> inspect.Signature:
    added = [
        parameter.replace(kind=parameter.KEYWORD_ONLY, default=defaults.get(name, parameter.default))
        for name, parameter in inspect.signature(Pipeline).parameters.items()
        if name not in signature.parameters and parameter.kind is not parameter.VAR_KEYWORD
    ]
    return signature.replace(parameters=[*signature.parameters.values(), *added], return_annotation=Pipeline)
