"""`fn.readers.dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypipe.batch.column import Column
from raypipe.fn.user_code import run_user_code
from raypipe.fn.values import for_each_output, to_column
from raypipe.graph.call import Call
from raypipe.graph.operator import build, operator
from raypipe.graph.sources import Reader


@operator("readers.dataset")
class Dataset(Reader):
    dataset: Any
    num_outputs: int
    columns: Sequence[str] | None = None
    output_layouts: str | Sequence[str] | None = None

    outside_identity = (*Reader.outside_identity, "dataset")

    @property
    def output_count(self) -> int:
        return self.num_outputs

    @property
    def user_code(self) -> Any:
        return self.dataset

    @property
    def is_random(self) -> bool:
        """Many data sets augment in `__getitem__`."""
        return bool(getattr(self.dataset, "random", type(self.dataset) not in (list, tuple, range, np.ndarray)))

    @property
    def size(self) -> int:
        return self._size

    def prepare(self) -> None:
        self._size = len(self.dataset)
        if not self._size:
            self.fail(f"the {type(self.dataset).__name__} is empty.")

    def run(self, call: Call) -> Sequence[Column]:
        def read_columns(index: int) -> tuple[Any, ...]:
            item = self.dataset[index]
            return tuple(item[name] for name in self.columns or ())

        read = read_columns if self.columns else self.dataset.__getitem__
        outputs = run_user_code(call, read, (call.keys % self._size)[:, None].tolist(), self.num_outputs)
        layouts = for_each_output(self.output_layouts, self.num_outputs)
        return [to_column(values, layout or "") for values, layout in zip(outputs, layouts, strict=True)]


def dataset(
    dataset: Any,
    *,
    num_outputs: int | None = None,
    columns: Sequence[str] | None = None,
    output_layouts: str | Sequence[str] | None = None,
    **reader_arguments: Any,
) -> Any:
    """Read anything that has `__len__` and `__getitem__`, such as a PyTorch or Hugging Face data set.

    Items that are tuples give a list of nodes, and dicts a dict of nodes. Item 0 is read once here to see
    which, unless `num_outputs` or `columns` says so. It takes `random_shuffle` and the other arguments that
    all readers share.
    """
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise TypeError(f"{type(dataset).__name__} lacks `__len__` or `__getitem__`. Use fn.external_source for it.")
    if num_outputs is None and columns is None:
        if hasattr(dataset, "setup"):
            raise TypeError("A data set with `setup` cannot be read before it runs: give `num_outputs` or `columns`.")
        item = dataset[0] if len(dataset) else None
        columns = list(item) if isinstance(item, Mapping) else None
        num_outputs = len(item) if isinstance(item, tuple) else 1
    count = len(columns) if columns else num_outputs
    arguments = {"dataset": dataset, "num_outputs": count, "columns": columns, "output_layouts": output_layouts}
    nodes = build(Dataset, **arguments, **reader_arguments)
    return dict(zip(columns, nodes if len(columns) > 1 else [nodes], strict=True)) if columns else nodes
