"""What rewritten code calls. With a plain condition it behaves as Python does; with a node it traces both ways."""

from collections.abc import Callable
from numbers import Number
from typing import Any, NoReturn, Self

import numpy as np

from raypipe.conditionals.operators import Merge, Test
from raypipe.errors import GraphError
from raypipe.graph import trace
from raypipe.graph.node import DataNode
from raypipe.graph.operator import build
from raypipe.graph.origin import users_line

Reader = Callable[[], Any]


class Unusable:
    """Stands for a variable that the branches left without one meaning. It is an error only if it is used."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __getattr__(self, name: str) -> NoReturn:
        self._fail()

    def _fail(self, *_: Any) -> NoReturn:
        raise GraphError(f"{self._problem}\n  {users_line()}")

    __bool__ = __iter__ = __getitem__ = __call__ = __index__ = __float__ = __eq__ = __ne__ = _fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _fail


class If:
    """One `if` statement. `variables` reads each thing that its branches assign to."""

    def __init__(self, condition: Any, variables: dict[str, Reader]) -> None:
        self.per_sample = isinstance(condition, DataNode)
        self._condition = condition if self.per_sample else bool(condition)
        self._variables = variables
        self._merged = False
        if self.per_sample:
            self._guards = {wanted: build(Test, condition, wanted=wanted) for wanted in (True, False)}
            self._before = self._read()
            self._trace = trace.current()
            assert self._trace
            self._outer = self._trace.guard

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self.per_sample and self._trace:
            self._trace.guard = self._outer
            if not self._merged and not error:
                raise GraphError(
                    "`break`, `continue`, and a `return` inside a loop or `try`, cannot leave a branch that "
                    f"depends on the sample. Assign to a variable instead.\n  {users_line()}"
                )

    def enters(self, branch: bool) -> bool:
        if self.per_sample and self._trace:
            self._trace.guard = self._guards[branch]
        return self.per_sample or self._condition == branch

    def undo(self) -> list[Any]:
        """After the first branch: the values that the variables had before it."""
        self._first = self._read()
        return self._before

    def merge(self) -> list[Any]:
        """After the second branch: the values that the variables have from here on."""
        return [self.join(*values) for values in zip(self._variables, self._first, self._read(), strict=True)]

    def join(self, name: str, first: Any, second: Any) -> Any:
        assert self._trace
        self._trace.guard, self._merged = self._outer, True
        if first is second or isinstance(first, Unusable):
            return first
        if isinstance(second, Unusable):
            return second
        if type(first) is type(second):
            if isinstance(first, Number | str | bytes) and first == second:
                return first
            if isinstance(first, dict) and first.keys() == second.keys():
                return {key: self.join(name, first[key], second[key]) for key in first}
            if isinstance(first, list | tuple) and len(first) == len(second) and not _is_constant([*first, *second]):
                items = [self.join(name, *pair) for pair in zip(first, second, strict=True)]
                return getattr(first, "_make", type(first))(items)
        if all(isinstance(value, DataNode) or _is_constant(value) for value in (first, second)):
            return build(Merge, self._guards[True], first, second)
        kinds = f"{type(first).__name__} in one branch of an `if` and {type(second).__name__} in the other"
        return Unusable(f"`{name}` is a {kinds}, and they cannot be merged sample by sample.")

    def finish(self) -> None:
        self._merged = True

    def _read(self) -> list[Any]:
        values = []
        for name, read in self._variables.items():
            try:
                values.append(read())
            except (NameError, AttributeError, LookupError):
                values.append(Unusable(f"`{name}` gets a value in only one branch of an `if` on a node."))
        return values


def _is_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, Number) for item in value)
    return isinstance(value, Number | str | bytes | np.ndarray | np.generic)


def choose(condition: Any, first: Reader, second: Reader) -> Any:
    """`first() if condition else second()`."""
    if not isinstance(condition, DataNode):
        return first() if condition else second()
    with If(condition, {}) as branches:
        values = [value() for branch, value in ((True, first), (False, second)) if branches.enters(branch)]
        return branches.join("the value", *values)


def both(left: Any, right: Reader) -> Any:
    if not isinstance(left, DataNode):
        return left and right()
    return choose(left, lambda: build(Test, right(), wanted=True), lambda: False)


def either(left: Any, right: Reader) -> Any:
    if not isinstance(left, DataNode):
        return left or right()
    return choose(left, lambda: True, lambda: build(Test, right(), wanted=True))


def negate(value: Any) -> Any:
    return build(Test, value, wanted=False) if isinstance(value, DataNode) else not value
