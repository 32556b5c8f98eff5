"""`fn.external_source`."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.user_code import run_user_code, turn_to_call
from raypipe.fn.values import for_each_output, snapshot, split_outputs, to_column
from raypipe.graph.call import Call
from raypipe.graph.operator import build, operator
from raypipe.graph.sources import Stream
from raypipe.types import BatchInfo, DALIDataType, SampleInfo

_CYCLES = {None: "no", False: "no", "no": "no", True: "quiet", "quiet": "quiet", "raise": "raise"}


@operator("external_source")
class ExternalSource(Stream):
    source: Any = None
    num_outputs: int | None = None
    cycle: str | bool | None = None
    layout: str | Sequence[str] | None = None
    dtype: Any = None
    ndim: int | Sequence[int] | None = None
    batch: bool | None = None
    batch_info: bool = False
    parallel: bool = False
    repeat_last: bool = False

    no_effect = ("cuda_stream", "no_copy", "prefetch_queue_depth", "use_copy_kernel")
    refused = {"blocking": False}  # noqa: RUF012
    outside_identity = (*Stream.outside_identity, "source", "parallel")

    def check(self) -> None:
        source = self.source
        if self.cycle not in _CYCLES:
            self.fail(f"`cycle` is 'no', 'quiet' or 'raise', not {self.cycle!r}.")
        self.cycle = _CYCLES[self.cycle]
        self.batch = not self.parallel if self.batch is None else self.batch
        dtypes = for_each_output(self.dtype, self.output_count)
        self.dtype = [None if dtype is None else types.to_dali_type(dtype) for dtype in dtypes]
        self._is_iterable = isinstance(source, Iterable) or _is_generator_function(source)
        self._is_iterable |= hasattr(source, "__getitem__") and not callable(source)
        if source is not None and not self._is_iterable and not callable(source):
            self.fail(f"`source` is callable or iterable, and {type(source).__name__} is neither.")
        if self.cycle != "no" and (not self._is_iterable or _is_spent_by_reading(source)):
            self.fail("`cycle` needs a source that can start again: a collection or a generator function.")
        if self.repeat_last and source is not None:
            self.fail("`repeat_last` goes with `feed_input`, and not with `source`.")
        self._takes_info = callable(source) and not self._is_iterable and _takes_an_argument(source)

    def prepare(self) -> None:
        self._fed: deque[list[Column]] = deque()
        self._last_fed: list[Column] | None = None

    @property
    def output_count(self) -> int:
        return self.num_outputs or 1

    @property
    def user_code(self) -> Any:
        return self.source

    @property
    def is_ordered(self) -> bool:
        return not (self.parallel and self._takes_info)

    @property
    def restarts(self) -> bool:
        return self._takes_info or (
            self._is_iterable and self.cycle != "quiet" and not _is_spent_by_reading(self.source)
        )

    @property
    def reads_ahead(self) -> bool:
        return self.source is not None

    def feed(self, data: Any, layout: str | None) -> None:
        (column,) = self._from_batch(data)
        self._fed.append([replace(column, layout=layout or column.layout)])

    def open(self, epoch: int, batch_size: int, first_step: int = 0) -> Callable[[int], list[Column] | None]:
        if self.source is None:
            return lambda _: self._next_fed()
        items = self._items(epoch, batch_size, first_step)

        def pull(wanted: int) -> list[Column] | None:
            if self.batch:
                return next(map(self._from_batch, items), None)
            samples = [list(map(snapshot, self._split(item))) for _, item in zip(range(wanted), items, strict=False)]
            return self._to_columns(list(zip(*samples, strict=True))) if samples else None

        return pull

    def run(self, call: Call) -> Sequence[Column]:
        """Only a parallel source runs in a stage. The iterator pulls from the others itself."""
        epoch, step, batch_size = call.ticket.epoch, call.ticket.step, call.ticket.batch_size
        if self.batch:
            with turn_to_call(call):
                columns = self.open(epoch, batch_size, step)(batch_size)
            call.keep_first(len(columns[0]) if columns else 0)
            return [call.place(column) for column in columns or ()]
        infos = [[SampleInfo(step * batch_size + place, place, step, epoch)] for place in call.rows.tolist()]
        produce = self.source if self.num_outputs else lambda info: (self.source(info),)
        outputs = run_user_code(call, produce, infos, self.output_count, may_end=True)
        return [call.place(column) for column in self._to_columns(outputs)]

    def _items(self, epoch: int, batch_size: int, first_step: int) -> Iterator[Any]:
        if self._is_iterable:
            while True:
                is_empty = True
                for item in self.source() if _is_generator_function(self.source) else self.source:
                    is_empty = False
                    yield item
                if self.cycle != "quiet" or is_empty:
                    return
        for index in count(first_step if self.batch else first_step * batch_size):
            info: Any = BatchInfo(index, epoch) if self.batch_info else index
            if not self.batch:
                info = SampleInfo(index, index % batch_size, index // batch_size, epoch)
            try:
                item = self.source(info) if self._takes_info else self.source()
            except StopIteration:
                return
            yield item

    def _next_fed(self) -> list[Column]:
        if self._fed:
            self._last_fed = self._fed.popleft()
        elif not self.repeat_last or self._last_fed is None:
            raise ValueError("it has no data: call `feed_input` before each step")
        return [column.copy() for column in self._last_fed] if self.repeat_last else self._last_fed

    def _split(self, item: Any) -> Sequence[Any]:
        return (item,) if self.num_outputs is None else split_outputs(item, self.num_outputs)

    def _from_batch(self, item: Any) -> list[Column]:
        columns = self._to_columns([[snapshot(sample) for sample in batch] for batch in self._split(item)])
        if len({len(column) for column in columns}) > 1:
            raise ValueError(f"its outputs have {[len(column) for column in columns]} samples")
        return columns

    def _to_columns(self, outputs: Sequence[Sequence[Any]]) -> list[Column]:
        settings = (for_each_output(setting, self.output_count) for setting in (self.layout, self.dtype, self.ndim))
        columns = []
        for values, layout, dtype, ndim in zip(outputs, *settings, strict=False):
            column = to_column(values, layout or "")
            found = types.to_dali_type(column.dtype)
            if values and (dtype not in (None, found) or ndim not in (None, column.ndim)):
                raise TypeError(f"it gave {column.ndim}-D {found.name}, against its `dtype` or `ndim`")
            columns.append(column.with_data(column.data.get()) if column.on_gpu else column)
        return columns


def _is_generator_function(source: Any) -> bool:
    return inspect.isgeneratorfunction(source) and not _takes_an_argument(source)


def _is_spent_by_reading(source: Any) -> bool:
    """An iterator class that is written in Python may well start again in its `__iter__`."""
    return isinstance(source, Iterator) and not inspect.isfunction(type(source).__iter__)


def _takes_an_argument(function: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # some built-in functions have no signature
        parameters = inspect.signature(function).parameters.values()
        return any(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
    return False


def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    cycle: str | bool | None = None,
    layout: str | Sequence[str] | None = None,
    dtype: DALIDataType | Sequence[DALIDataType] | None = None,
    ndim: int | Sequence[int] | None = None,
    batch: bool | None = None,
    batch_info: bool = False,
    parallel: bool = False,
    repeat_last: bool = False,
    **common: Any,
) -> Any:
    """Take data from Python: a callable, an iterable, a generator function, or `Pipeline.feed_input`.

    It gives batches, or with `batch=False` samples, and `StopIteration` ends the epoch. A callable may take
    the step number, a `BatchInfo` (with `batch_info`) or a `SampleInfo`; with `parallel=True` such a callable
    runs on every replica, and must depend on its argument alone. With `num_outputs` the result is a list.
    """
    arguments = {name: value for name, value in locals().items() if name != "common"}
    nodes = build(ExternalSource, **arguments, **common)
    return [nodes] if num_outputs == 1 else nodes
