"""The record of the operators that are made while a pipeline is being defined."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raypipe.graph.node import DataNode
    from raypipe.graph.operator import Operator

_open: ContextVar[tuple[tuple["Trace", Any], ...]] = ContextVar("traces", default=())


@dataclass
class Trace:
    operators: list["Operator"] = field(default_factory=list)
    guard: "DataNode | None" = None
    """The branch that is being traced."""

    def add(self, operator: "Operator") -> None:
        self.operators.append(operator)


def push(trace: Trace, pipeline: Any) -> None:
    _open.set((*_open.get(), (trace, pipeline)))


def pop() -> None:
    _open.set(_open.get()[:-1])


def current() -> Trace | None:
    return _open.get()[-1][0] if _open.get() else None


def current_pipeline() -> Any:
    return _open.get()[-1][1] if _open.get() else None
