"""Attributes that apply to every node made inside a `with` block."""

from collections.abc import Mapping
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, Self

from raypipe.errors import did_you_mean


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < float("inf")


_PLACEMENT_RULES: dict[str, tuple[str, Any]] = {
    "stage": ("a name", lambda value: isinstance(value, str) and value),
    "replicas": ("a whole number from 1", lambda value: isinstance(value, Integral) and int(value) >= 1),
    "num_cpus": ("a number from 0", _is_amount),
    "num_gpus": ("a number from 0 to 1, for each replica", lambda value: _is_amount(value) and value <= 1),
    "resources": (
        "a dict of custom Ray resources and amounts",
        lambda value: (
            isinstance(value, Mapping)
            and all(isinstance(name, str) and name not in ("CPU", "GPU") for name in value)
            and all(map(_is_amount, value.values()))
        ),
    ),
}
PLACEMENT_KEYS = tuple(_PLACEMENT_RULES)

# Each entry is a scope and the attributes around it. Scopes hold no state, so one can be open many times.
_open: ContextVar[tuple[tuple["AttrScope", dict[str, Any]], ...]] = ContextVar("scopes", default=())


def checked(attrs: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in attrs.items():
        if key in _PLACEMENT_RULES:
            expected, accepts = _PLACEMENT_RULES[key]
            if value is not None and not accepts(value):
                raise ValueError(f"{key} must be {expected}, not {value!r}.")
        elif not isinstance(value, str):
            raise ValueError(
                f"{key}={value!r} is not a placement key, so it is a tag, and a tag must be a string."
                + (did_you_mean(key, PLACEMENT_KEYS) or f" The placement keys are {PLACEMENT_KEYS}.")
            )
    return dict(attrs)


class AttrScope:
    """Attributes for the nodes made inside it. An inner scope beats an outer one.

    `stage`, `replicas`, `num_cpus`, `num_gpus` and `resources` place the nodes on Ray; `None` takes back
    an outer scope's value. Any other key is a tag, and must be a string.
    """

    def __init__(self, **attrs: Any) -> None:
        self._attrs = checked(attrs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._attrs.items())})"

    def __enter__(self) -> Self:
        _open.set((*_open.get(), (self, AttrScope.current().get())))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.set(_open.get()[:-1])

    @staticmethod
    def current() -> "AttrScope":
        """The innermost open scope of this thread or task, or an empty one."""
        return _open.get()[-1][0] if _open.get() else AttrScope()

    def get(self, attrs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The attributes of a node made in this scope with its own `attrs`."""
        around: dict[str, Any] = next((outer for scope, outer in reversed(_open.get()) if scope is self), {})
        merged = {**around, **self._attrs, **checked(attrs or {})}
        return {key: value for key, value in merged.items() if value is not None}
