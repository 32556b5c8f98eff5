"""`fn.random`. A sample's numbers depend on the operator, the epoch and the sample, and on nothing else."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raypipe import types
from raypipe.batch.column import Column, Ints, allocate, sizes_of
from raypipe.fn.cast import convert
from raypipe.fn.checks import argument_column, check_choice, require_equal, require_room
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import RandomOperator, expose, operator
from raypipe.kernels import distributions
from raypipe.types import DALIDataType

__all__ = ["beta", "choice", "coin_flip", "normal", "uniform"]


@operator()
class Draws(RandomOperator):
    shape: int | Sequence[int] | DataNode | None = None

    is_light = True

    @property
    def like(self) -> DataNode | None:
        """The input to take the shape from."""
        raise NotImplementedError

    def check(self) -> None:
        if self.shape is not None and self.like is not None:
            self.fail("give either `shape` or an input to take the shape from.")

    def shapes(self, call: Call) -> Ints:
        if self.like is not None:
            return call.columns[self.like.key].shapes
        if self.shape is None:
            return np.empty((len(call), 0), np.int64)
        shapes = call.vectors("shape", np.int64)
        require_room(call, shapes, np.float64)
        return shapes


@operator()
class Distribution(Draws):
    shape_like: DataNode | None = field(default=None, kw_only=False)
    dtype: DALIDataType | None = None

    @property
    def like(self) -> DataNode | None:
        return self.shape_like

    @property
    def float_type(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.dtype in (None, types.FLOAT) else np.float64)

    def draw(self, call: Call, counts: Ints) -> NDArray[Any]:
        """So many numbers for each sample, end to end, in this distribution's usual type."""
        raise NotImplementedError

    def run(self, call: Call) -> Sequence[Column]:
        shapes = self.shapes(call)
        values = self.draw(call, sizes_of(shapes))
        if self.dtype is not None:
            values = convert(values, types.to_numpy_type(self.dtype))
        if not shapes.shape[1]:
            return [call.place(Column.from_array(values))]
        layout = "" if self.like is None else call.columns[self.like.key].layout
        return [call.place(Column.packed_in(values, shapes, layout))]


def _filled(fill: Any, dtype: DTypeLike, call: Call, counts: Ints, parameters: NDArray[Any]) -> NDArray[Any]:
    values = allocate(int(counts.sum()), dtype)
    fill(values, call.random_key(), call.keys, counts, parameters)
    return values


@operator("random.coin_flip")
class CoinFlip(Distribution):
    """1 with the given `probability`, else 0, as INT32."""

    probability: float | DataNode = 0.5

    def draw(self, call: Call, counts: Ints) -> NDArray[Any]:
        chance = call.scalars("probability", np.float64)
        call.require((chance >= 0) & (chance <= 1), lambda row: f"{chance[row]} is not a probability.")
        return _filled(distributions.fill_coins, np.int32, call, counts, chance)


@operator("random.uniform")
class Uniform(Distribution):
    """A FLOAT from `range`, which is [-1, 1) by default, or one of `values`."""

    range: Sequence[float] | DataNode | None = None
    values: Sequence[float] | DataNode | None = None

    def check(self) -> None:
        super().check()
        if self.range is not None and self.values is not None:
            self.fail("give either `range` or `values`.")
        if self.values is None and self.range is None:
            self.range = (-1.0, 1.0)

    def draw(self, call: Call, counts: Ints) -> NDArray[Any]:
        if self.values is not None:
            choices = argument_column(call, "values", self.float_type)
            call.require(choices.sizes > 0, lambda row: "`values` is empty.")
            places = choices.sizes, np.ascontiguousarray(choices.starts)
            return choices.data.take(distributions.pick_evenly(call.random_key(), call.keys, counts, *places))
        bounds = call.vectors("range", self.float_type, 2)
        call.require(bounds[:, 0] < bounds[:, 1], lambda row: f"the range {bounds[row].tolist()} is empty.")
        return _filled(distributions.fill_range, self.float_type, call, counts, bounds)


@operator("random.normal")
class Normal(Distribution):
    """A FLOAT from the normal distribution."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    def draw(self, call: Call, counts: Ints) -> NDArray[Any]:
        dtype = self.float_type
        mean, stddev = call.scalars("mean", dtype), call.scalars("stddev", dtype)
        call.require(stddev >= 0, lambda row: f"{stddev[row]} is not a standard deviation.")
        values = distributions.standard_normal(call.random_key(), call.keys, counts, dtype)
        return distributions.stretched(values, counts, stddev, mean)


@operator("random.beta")
class Beta(Distribution):
    """A FLOAT or FLOAT64 from 0 to 1, from the beta distribution."""

    alpha: float | DataNode = 1.0
    beta: float | DataNode = 1.0

    def check(self) -> None:
        super().check()
        check_choice(self, "dtype", (None, types.FLOAT, types.FLOAT64))

    def draw(self, call: Call, counts: Ints) -> NDArray[Any]:
        shapes = np.concatenate([call.vectors(name, np.float64, 1) for name in ("alpha", "beta")], 1)
        is_valid = ((shapes > 1e-300) & (shapes < np.inf)).all(1)
        call.require(is_valid, lambda row: f"`alpha` and `beta` must be positive, and are {shapes[row].tolist()}.")
        return _filled(distributions.fill_beta, self.float_type, call, counts, shapes)


@operator("random.choice")
class Choice(Draws):
    """One of the entries along the first axis of `a`, or if `a` is an integer one of 0 to `a - 1`.

    `p` gives each entry's probability. By default they are equally likely.
    """

    a: DataNode = field(kw_only=False)
    shape_like: DataNode | None = field(default=None, kw_only=False)
    p: float | Sequence[float] | DataNode | None = None

    devices = ("cpu",)

    @property
    def like(self) -> DataNode | None:
        return self.shape_like

    def run(self, call: Call) -> Sequence[Column]:
        entries, shapes = call.input(self.a), self.shapes(call)
        if not entries.ndim and entries.dtype.kind not in "iu":
            raise TypeError(f"a lone number to choose below must be an integer, not {entries.dtype}")
        options = (entries.shapes[:, 0] if entries.ndim else entries.data[entries.starts]).astype(np.int64)
        call.require(options > 0, lambda row: "there is nothing to choose from.")
        counts = sizes_of(shapes)
        if entries.ndim > 1:
            shapes = np.concatenate([shapes, entries.shapes[:, 1:]], 1)
            require_room(call, shapes, entries.dtype)
        picks = self._picks(call, counts, options)
        if not entries.ndim:
            return [Column.packed_in(picks.astype(entries.dtype), shapes)]
        if entries.ndim == 1:
            return [Column.packed_in(entries.data.take(picks + entries.starts.repeat(counts)), shapes)]
        own_shapes = entries.shapes[:, 1:].repeat(counts, 0)
        chosen = Column(entries.data, own_shapes, entries.starts.repeat(counts) + picks * sizes_of(own_shapes))
        return [Column.packed_in(chosen.copy().data, shapes)]

    def _picks(self, call: Call, counts: Ints, options: Ints) -> Ints:
        stream = call.random_key(), call.keys, counts, options
        if self.p is None:
            return distributions.pick_evenly(*stream, np.zeros_like(options))
        weights = argument_column(call, "p", np.float64)
        require_equal(call, weights.sizes, options, "`p` has {} value(s) for {} entries.")
        picks, are_valid = distributions.pick_by_weight(*stream, weights.data, weights.starts)
        call.require(are_valid, lambda row: "the values of `p` must add up to 1, and cannot be negative.")
        return picks


coin_flip, uniform, normal = expose(CoinFlip), expose(Uniform), expose(Normal)
beta, choice = expose(Beta), expose(Choice)
