"""`fn.box_encoder`."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe.batch.column import Column, allocate
from raypipe.fn.boxes.inputs import as_boxes, check_labels
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.jit import read_only
from raypipe.kernels.anchors import encode


@operator("box_encoder")
class BoxEncoder(Operator):
    """Give each of the `anchors` a box and a label, as SSD does. Both are [left, top, right, bottom].

    An anchor takes the box whose IoU with it is highest, if that is over `criteria`, and every box takes its best
    anchor. The results are [centre x, centre y, width, height] and a label for each anchor; without a match they are
    the anchor and 0. With `offset` a box is given relative to its anchor, less `means` and over `stds`, and is zero
    without a match. `scale` multiplies boxes and anchors alike, so it cancels out.
    """

    boxes: DataNode = field(kw_only=False)
    labels: DataNode = field(kw_only=False)
    anchors: Sequence[float]
    criteria: float = 0.5
    offset: bool = False
    scale: float = 1.0
    means: float | Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    stds: float | Sequence[float] = (1.0, 1.0, 1.0, 1.0)

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        if not np.size(self.anchors) or np.size(self.anchors) % 4:
            self.fail(f"`anchors` has four numbers for each anchor, not {np.size(self.anchors)} in all.")
        if not 0 <= self.criteria <= 1:
            self.fail(f"`criteria` is from 0 to 1, not {self.criteria}.")
        if not {np.size(self.means), np.size(self.stds)} <= {1, 4} or not np.all(self.stds) or not self.scale:
            self.fail("`means` and `stds` have four numbers each, and neither `stds` nor `scale` can be zero.")
        anchors = np.array(self.anchors, np.float32).reshape(-1, 4)
        lows, highs = anchors[:, :2], anchors[:, 2:]
        self._sides = np.vstack([anchors.T, (highs - lows).prod(1)]).copy()
        self._unmatched = np.hstack([(lows + highs) / 2, highs - lows]) * (not self.offset)
        offsets = np.array([np.broadcast_to(values, 4) for values in (self.means, self.stds)], np.float32)
        self._offsets = offsets if self.offset else offsets[:0]

    def run(self, call: Call) -> Sequence[Column]:
        boxes, labels = as_boxes(call, call.host_input(self.boxes)), call.host_input(self.labels)
        counts, shape = boxes.sizes // 4, (len(call), len(self._unmatched))
        check_labels(call, labels, counts)
        codes = allocate(4 * shape[0] * shape[1], np.float32).reshape(*shape, 4)
        classes = allocate(shape[0] * shape[1], np.int32).reshape(shape)
        codes[:], classes[:] = self._unmatched, 0
        inputs = read_only(boxes.data), boxes.starts, read_only(labels.data), labels.starts, counts
        encode(*inputs, read_only(self._sides), np.float32(self.criteria), read_only(self._offsets), codes, classes)
        return [call.place(Column.from_array(array)) for array in (codes, classes)]


box_encoder = expose(BoxEncoder)
