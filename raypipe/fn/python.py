"""`fn.python_function`."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import field
from typing import Any

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.user_code import run_user_code, turn_to_call
from raypipe.fn.values import for_each_output, split_outputs, to_column
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import RandomOperator, build, operator
from raypipe.sampling import rng
from raypipe.types import DALIDataType


def takes_rng(function: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # some built-in functions have no signature
        return "rng" in inspect.signature(function).parameters
    return False


@operator("python_function")
class PythonFunction(RandomOperator):
    inputs: tuple[DataNode, ...] = field(kw_only=False)
    function: Callable[..., Any]
    num_outputs: int = 1
    batch_processing: bool = False
    output_layouts: str | Sequence[str] | None = None
    output_dtypes: Any = None

    outside_identity = (*RandomOperator.outside_identity, "function")

    def check(self) -> None:
        if not callable(self.function):
            self.fail(f"`function` must be callable, not {self.function!r}.")
        if self.num_outputs < 0:
            self.fail(f"`num_outputs` cannot be {self.num_outputs}.")
        dtypes = for_each_output(self.output_dtypes, self.num_outputs)
        self.output_dtypes = [None if dtype is None else types.to_dali_type(dtype) for dtype in dtypes]
        self._takes_rng = takes_rng(self.function)

    @property
    def output_count(self) -> int:
        return self.num_outputs

    @property
    def is_random(self) -> bool:
        return self._takes_rng or bool(getattr(self.function, "random", True))

    @property
    def takes_draw_index(self) -> bool:
        return self._takes_rng

    @property
    def has_side_effects(self) -> bool:
        return self.preserve or not self.num_outputs

    @property
    def user_code(self) -> Any:
        return self.function

    def run(self, call: Call) -> Sequence[Column]:
        inputs = [call.input(node).copy().values() for node in self.inputs]  # the function may write to them
        function = self.function
        if self._takes_rng:
            key, function = call.random_key(), lambda *arguments: self.function(*arguments[:-1], rng=arguments[-1])
            inputs.append([rng.generator(key, sample) for sample in call.keys.tolist()])
        if not self.batch_processing:
            rows = list(zip(*inputs, strict=True)) or [()] * len(call)
            return self._to_columns(run_user_code(call, function, rows, self.num_outputs), call)
        with turn_to_call(call):
            outputs = [list(batch) for batch in split_outputs(function(*inputs), self.num_outputs)]
            if any(len(batch) != len(call) for batch in outputs):
                raise ValueError(f"it returned {[len(batch) for batch in outputs]} samples for {len(call)}")
            return self._to_columns(outputs, call)

    def _to_columns(self, outputs: Sequence[Sequence[Any]], call: Call) -> list[Column]:
        layouts = for_each_output(self.output_layouts, self.num_outputs)
        dtypes = [None if dtype is None else types.to_numpy_type(dtype) for dtype in self.output_dtypes]
        return [
            call.place(to_column(values, layout or "", dtype))
            for values, layout, dtype in zip(outputs, layouts, dtypes, strict=True)
        ]


def python_function(
    *inputs: DataNode,
    function: Callable[..., Any],
    num_outputs: int = 1,
    batch_processing: bool = False,
    output_layouts: str | Sequence[str] | None = None,
    output_dtypes: DALIDataType | Sequence[DALIDataType | None] | None = None,
    **common: Any,
) -> Any:
    """Call `function` on each sample, or with `batch_processing` on lists of samples.

    It gets its own copies of the inputs: NumPy arrays on the CPU and CuPy arrays on the GPU. If it has an
    `rng` parameter, that gets the sample's own `numpy.random.Generator`. Within one replica its calls never
    overlap, unless it has the attribute `thread_safe = True`.
    """
    return build(
        PythonFunction,
        inputs,
        function=function,
        num_outputs=num_outputs,
        batch_processing=batch_processing,
        output_layouts=output_layouts,
        output_dtypes=output_dtypes,
        **common,
    )
