"""What a plan is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Self

from raypipe.graph.operator import Operator


@dataclass(frozen=True)
class Placement:
    """What scopes ask for. `None` leaves the choice to the executor."""

    stage: str | None = None
    replicas: int | None = None
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: dict[str, float] | None = field(default=None, hash=False)

    @classmethod
    def of(cls, operators: Iterable[Operator]) -> Self:
        """The placement that operators of one stage agree on."""
        agreed: dict[str, Any] = {}
        for operator in operators:
            for key in (member.name for member in fields(cls)):
                value = (operator.attrs or {}).get(key)
                if value is not None and agreed.setdefault(key, value) != value:
                    operator.fail(f"stage {agreed['stage']!r} is given both {key}={agreed[key]} and {key}={value}.")
        return cls(**agreed)

    def __bool__(self) -> bool:
        return self != Placement()


@dataclass(frozen=True)
class Step:
    """Operators that run as one."""

    chain: tuple[Operator, ...]
    live: frozenset[str]
    """The columns that something after this step reads."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Steps that run in one place: on Ray, in one pool of actors."""

    name: str
    placement: Placement
    steps: tuple[Step, ...]
    in_consumer: bool = False

    @property
    def operators(self) -> Iterator[Operator]:
        return (operator for step in self.steps for operator in step.chain)

    @property
    def uses_gpu(self) -> bool:
        return any(operator.uses_gpu for operator in self.operators)


def operators_of(stages: Iterable[Stage]) -> Iterator[Operator]:
    return (operator for stage in stages for operator in stage.operators)
