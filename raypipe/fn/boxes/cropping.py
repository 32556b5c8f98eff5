"""`fn.random_bbox_crop`."""

import warnings
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints, starts_of
from raypipe.fn.boxes.inputs import as_floats, check_labels, width_of
from raypipe.fn.checks import check_at_most_one, check_choice, check_counts, require_equal
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import RandomOperator, expose, operator
from raypipe.kernels.box_crops import Rules, crop_boxes

MOST_ATTEMPTS = 1_000_000


@operator("random_bbox_crop")
class RandomBoxCrop(RandomOperator):
    """Draw a window that overlaps the boxes. It gives the window's start and extent, for `slice`, the boxes that stay,
    relative to the window, their labels if there are any, and with `output_bbox_indices` their indices.

    Each round draws one of `thresholds`, or with `allow_no_crop` the whole image, and tries `num_attempts` windows
    whose sides are in `scaling` and `aspect_ratio`. One is valid if it keeps a box, and its IoU with every box (or any,
    without `all_boxes_above_threshold`) reaches the threshold; `threshold_type="overlap"` uses the share of the box
    that is inside instead. A box stays if its centre is inside, or `bbox_prune_threshold` of it.

    After `total_num_attempts` the best window is used, with a warning unless `quiet`. Without that argument a sample
    that has no valid window in a million attempts is an error. `input_shape` makes aspect ratios absolute. With
    `crop_shape` too, every window has that size and is given in pixels. `shape_layout` orders both ("WH" by
    default), and `bbox_layout` a box's coordinates: starts are "xyz", ends "XYZ" and extents "WHD".
    """

    boxes: DataNode = field(kw_only=False)
    labels: DataNode | None = field(default=None, kw_only=False)
    thresholds: float | Sequence[float] = (0.0,)
    threshold_type: str = "iou"
    all_boxes_above_threshold: bool = True
    allow_no_crop: bool = True
    scaling: Sequence[float] | None = None
    aspect_ratio: Sequence[float] | None = None
    crop_shape: Sequence[int] | DataNode | None = None
    input_shape: Sequence[int] | DataNode | None = None
    shape_layout: str = ""
    bbox_layout: str | None = None
    ltrb: bool | None = None
    bbox_prune_threshold: float | None = None
    num_attempts: int = 1
    total_num_attempts: int = -1
    output_bbox_indices: bool = False
    quiet: bool = False

    devices = ("cpu",)

    @property
    def output_count(self) -> int:
        return 3 + (self.labels is not None) + bool(self.output_bbox_indices)

    def check(self) -> None:
        for names in ("crop_shape", "scaling"), ("crop_shape", "aspect_ratio"), ("bbox_layout", "ltrb"):
            check_at_most_one(self, *names)
        if self.crop_shape is not None and self.input_shape is None:
            self.fail("`crop_shape` needs `input_shape`.")
        check_choice(self, "threshold_type", ("iou", "overlap"))
        check_counts(self, "num_attempts", most=MOST_ATTEMPTS)
        if self.total_num_attempts != -1:
            check_counts(self, "total_num_attempts", most=MOST_ATTEMPTS)
        thresholds, least_inside = np.ravel(self.thresholds).astype(float), self.bbox_prune_threshold
        if not thresholds.size or not all(0 <= value <= 1 for value in (*thresholds, least_inside or 0)):
            self.fail("`thresholds` and `bbox_prune_threshold` are from 0 to 1.")
        if self.allow_no_crop and self.crop_shape is None:
            thresholds = np.append(thresholds, np.nan)
        ((least_scale, most_scale),), ratios = self._ranges("scaling", [2]), self._ranges("aspect_ratio", [2, 6])
        if not ratios.all() or not most_scale:
            self.fail("`aspect_ratio`, and the end of `scaling`, must be positive.")
        self._rules = Rules(
            *(thresholds, float(least_scale), float(most_scale), np.resize(ratios, (3, 2))),
            *(self.threshold_type == "iou", bool(self.all_boxes_above_threshold)),
            -1.0 if least_inside is None else float(least_inside),
            *(int(self.num_attempts), MOST_ATTEMPTS if self.total_num_attempts < 0 else int(self.total_num_attempts)),
        )

    def _ranges(self, name: str, sizes: Sequence[int]) -> NDArray[np.float64]:
        values = np.ravel((1, 1) if getattr(self, name) is None else getattr(self, name)).astype(float)
        if values.size not in sizes or not all(0 <= low <= high < np.inf for low, high in values.reshape(-1, 2)):
            self.fail(f"`{name}` is a least and a most value from 0 up, not {getattr(self, name)}.")
        return values.reshape(-1, 2)

    def run(self, call: Call) -> Sequence[Column]:
        column = as_floats(call.input(self.boxes)).packed()
        if column.ndim != 2:
            raise ValueError(f"boxes have the shape (count, coordinates), not {column.ndim} dimension(s)")
        ndim, counts = width_of(call, column, [4, 6]) // 2, column.shapes[:, 0].copy()
        labels = None if self.labels is None else call.input(self.labels).packed()
        if labels is not None:
            check_labels(call, labels, counts)
            require_equal(call, labels.shapes[:, :1], counts[:, None], "the labels' first extent is {}, not {}.")
        order, has_extents = self._coordinates(ndim)
        boxes = column.data.reshape(-1, 2 * ndim).take(order, 1)
        if has_extents:
            boxes[:, ndim:] += boxes[:, :ndim]
        images = np.ones((len(call), ndim)) if self.input_shape is None else self._shapes(call, "input_shape", ndim)
        fixed = np.empty((len(call), 0)) if self.crop_shape is None else self._shapes(call, "crop_shape", ndim)
        windows, are_valid, kept, remaining = crop_boxes(
            call.random_key(), call.keys, boxes, counts, self._rules, images, fixed
        )
        self._report(call, are_valid)
        if self.crop_shape is not None:
            windows = np.rint(windows * images[:, None])
        boxes = boxes.compress(kept, 0)
        if has_extents:
            boxes[:, ndim:] -= boxes[:, :ndim]
        results = [Column.from_array(windows[:, part].astype(np.float32)) for part in range(2)]
        results.append(_with_counts(column, boxes.take(order.argsort(), 1).ravel(), remaining))
        if labels is not None:
            results.append(_with_counts(labels, labels.data[kept], remaining))
        if self.output_bbox_indices:
            indices = np.flatnonzero(kept) - starts_of(counts).repeat(remaining)
            results.append(Column.packed_in(indices.astype(np.int32), remaining[:, None]))
        return results

    def _coordinates(self, ndim: int) -> tuple[Ints, bool]:
        """Where a box's starts and ends are, and whether it has extents in place of the ends."""
        starts, ends, extents = "xyz"[:ndim], "XYZ"[:ndim], "WHD"[:ndim]
        layout = self.bbox_layout or starts + (ends if self.ltrb in (None, True) else extents)
        for letters in starts + ends, starts + extents:
            if sorted(layout) == sorted(letters):
                return np.array([layout.index(letter) for letter in letters]), "W" in letters
        raise ValueError(
            f"`bbox_layout` must hold the letters of {starts + ends!r} or {starts + extents!r}, not {layout!r}"
        )

    def _shapes(self, call: Call, name: str, ndim: int) -> NDArray[np.float64]:
        letters = "WHD"[:ndim]
        layout = self.shape_layout or letters
        if sorted(layout) != sorted(letters):
            raise ValueError(f"`shape_layout` must hold the letters of {letters!r}, not {layout!r}")
        shapes = call.vectors(name, np.float64, ndim)
        call.require((shapes >= 1).all(1), lambda row: f"`{name}` must be positive, and is {shapes[row].tolist()}.")
        return shapes.take([layout.index(letter) for letter in letters], 1)

    def _report(self, call: Call, are_valid: NDArray[np.bool_]) -> None:
        if self.total_num_attempts < 0:
            advice = "Loosen the thresholds, or give `total_num_attempts` to use the best one."
            call.require(are_valid, lambda row: f"none of {MOST_ATTEMPTS:,} windows was valid. {advice}")
        elif not self.quiet and not are_valid.all():
            warnings.warn(self.message("a sample had no valid window, so the best one is used."), stacklevel=1)


def _with_counts(like: Column, data: NDArray[Any], counts: Ints) -> Column:
    shapes = like.shapes.copy()
    shapes[:, 0] = counts
    return Column.packed_in(data, shapes, like.layout)


random_bbox_crop = expose(RandomBoxCrop)
