"""`fn.transforms`: matrices for `warp_affine` and `coord_transform`. Coordinates are in x, y, z order."""

import functools
from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column
from raypipe.fn.image.affine import Matrices, affine, between, compose, rotations
from raypipe.fn.image.arguments import Numbers
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator

__all__ = ["combine", "crop", "rotation", "scale", "shear", "translation"]

_MOST_DIMENSIONS = 6
_EDGES = "input", "guard"


@operator()
class Chained(Operator):
    reverse_order: bool = False

    devices = ("cpu",)
    is_light = True

    def chain(self, steps: Sequence[Matrices]) -> Sequence[Column]:
        if len(ndims := {step.shape[1] for step in steps}) > 1:
            raise ValueError(f"transforms in {sorted(ndims)} dimensions cannot be combined")
        maps = functools.reduce(compose, steps[::-1] if self.reverse_order else steps)
        return [Column.from_array(maps, "**")]  # DALI's layout for axes without names


def _given_maps(call: Call, node: DataNode) -> Matrices:
    column = call.input(node)
    if column.ndim != 2 or column.shapes[0, 1] != column.shapes[0, 0] + 1:
        raise ValueError(f"a transform is a matrix of n rows and n + 1 columns, not of shape {column.shapes[0]}")
    return column.dense().astype(np.float32)


def _values(call: Call, name: str, length: int | None = None) -> Matrices:
    return call.vectors(name, np.float32, length).astype(np.float64)


def _diagonal(factors: Matrices) -> Matrices:
    if not 0 < factors.shape[1] <= _MOST_DIMENSIONS:
        raise ValueError(f"a transform has 1 to {_MOST_DIMENSIONS} dimensions, not {factors.shape[1]}")
    return factors[:, None] * np.eye(factors.shape[1])


@operator("transforms.combine")
class Combine(Chained):
    """The transform that applies its inputs one after another, or with `reverse_order` the last one first."""

    inputs: tuple[DataNode, ...] = field(kw_only=False)

    is_variadic = True

    def check(self) -> None:
        if len(self.inputs) < 2:
            self.fail("it takes at least two transforms.")

    def run(self, call: Call) -> Sequence[Column]:
        return self.chain([_given_maps(call, node) for node in self.inputs])


@operator()
class Transform(Chained):
    input: DataNode | None = field(default=None, kw_only=False)

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        """`ndim` is the input's, if there is one."""
        raise NotImplementedError

    def check(self) -> None:
        self._varies = any(
            isinstance(value, DataNode) for name, value in self.arguments().items() if name not in _EDGES
        )
        self._constant: dict[int | None, Matrices] = {}

    def run(self, call: Call) -> Sequence[Column]:
        earlier = [] if self.input is None else [_given_maps(call, self.input)]
        ndim = earlier[0].shape[1] if earlier else None
        if ndim in self._constant:
            return self.chain([*earlier, self._constant[ndim].repeat(len(call), 0)])
        maps = self.maps(call, ndim).astype(np.float32)
        if not self._varies:
            self._constant[ndim] = maps[:1].copy()
        return self.chain([*earlier, maps])


@operator()
class Centred(Transform):
    center: Numbers | DataNode | None = None

    def about_centre(self, call: Call, linear: Matrices) -> Matrices:
        if self.center is None:
            return affine(linear, 0)
        centre = _values(call, "center", linear.shape[1])
        return between(linear, centre, centre)


@operator("transforms.translation")
class Translation(Transform):
    """Move by `offset`. It follows the transform that is its input, or with `reverse_order` goes before it."""

    offset: Numbers | DataNode

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        offset = _values(call, "offset")
        return affine(_diagonal(np.ones_like(offset)), offset)


@operator("transforms.scale")
class Scale(Centred):
    """Stretch by `scale` about `center`. One factor serves all `ndim` axes. An input is as in `translation`."""

    scale: Numbers | DataNode
    ndim: int | None = None

    def check(self) -> None:
        super().check()
        if self.ndim is not None and not 0 < self.ndim <= _MOST_DIMENSIONS:
            self.fail(f"`ndim` is from 1 to {_MOST_DIMENSIONS}, not {self.ndim}.")

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        return self.about_centre(call, _diagonal(_values(call, "scale", self.ndim or ndim)))


@operator("transforms.rotation")
class Rotation(Centred):
    """Turn by `angle` degrees about `center`: from x towards y, or in three dimensions about `axis`.

    An input is as in `translation`.
    """

    angle: float | DataNode
    axis: Numbers | DataNode | None = None

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        return self.about_centre(
            call, rotations(call, np.radians(_values(call, "angle", 1)[:, 0]), self.axis is not None)
        )


@operator("transforms.shear")
class Shear(Centred):
    """Shear about `center`, by the factors `shear` or by `angles` in degrees.

    They are the matrix's entries off the diagonal, row by row: two in a plane, and six in space. An input is as in
    `translation`.
    """

    shear: Numbers | DataNode | None = None
    angles: Numbers | DataNode | None = None

    def check(self) -> None:
        super().check()
        if (self.shear is None) == (self.angles is None):
            self.fail("give either `shear` or `angles`.")

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        factors = _values(call, "angles" if self.shear is None else "shear")
        if factors.shape[1] not in (2, 6):
            raise ValueError(f"a shear takes 2 or 6 values for each sample, not {factors.shape[1]}")
        if self.shear is None:
            angles, factors = factors, np.tan(np.radians(factors))
            call.require((abs(angles) < 90).all(1), lambda row: f"{angles[row].tolist()} are not between -90 and 90.")
        linear = _diagonal(np.ones((len(call), 2 if factors.shape[1] == 2 else 3)))
        linear[:, linear[0] == 0] = factors
        return self.about_centre(call, linear)


@operator("transforms.crop")
class Crop(Transform):
    """Map the box from `from_start` to `from_end` onto the one from `to_start` to `to_end`.

    With `absolute`, a box's corners are put in order, so that nothing is flipped. An input is as in `translation`.
    """

    from_start: Numbers | DataNode = 0.0
    from_end: Numbers | DataNode = 1.0
    to_start: Numbers | DataNode = 0.0
    to_end: Numbers | DataNode = 1.0
    absolute: bool = False

    def maps(self, call: Call, ndim: int | None) -> Matrices:
        names = "from_start", "from_end", "to_start", "to_end"
        ndim = ndim or max(_values(call, name).shape[1] for name in names)
        boxes = np.reshape([_values(call, name, ndim) for name in names], (2, 2, len(call), ndim))
        (start, end), (new_start, new_end) = np.sort(boxes, 1) if self.absolute else boxes
        call.require((start != end).all(1), lambda row: f"the box from {start[row]} to {end[row]} is empty.")
        return between(_diagonal((new_end - new_start) / (end - start)), start, new_start)


translation, scale, rotation = expose(Translation), expose(Scale), expose(Rotation)
shear, crop = expose(Shear), expose(Crop)
combine = expose(Combine)
