"""`fn.peek_image_shape`, and the reading of headers that it shares with the decoders."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice, require_files
from raypipe.formats.images import EncodedImages
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.types import DALIDataType, DALIImageType


def read_headers(call: Call, node: DataNode, colours: DALIImageType, upright: bool) -> EncodedImages:
    images = EncodedImages(require_files(call.host_input(node)), colours, upright, call.reject)
    call.stop_if_rejected()
    return images


@operator("peek_image_shape")
class PeekImageShape(Operator):
    """The height, width and channels that decoding to `image_type` would give, from each file's header alone."""

    input: DataNode = field(kw_only=False)
    image_type: DALIImageType = types.RGB
    adjust_orientation: bool = True
    dtype: DALIDataType = types.INT64

    devices = ("cpu",)

    def check(self) -> None:
        check_choice(self, "image_type", list(DALIImageType))

    def run(self, call: Call) -> Sequence[Column]:
        images = read_headers(call, self.input, self.image_type, self.adjust_orientation)
        shapes = np.column_stack([images.sizes, images.channels])
        return [Column.from_array(convert(shapes, types.to_numpy_type(self.dtype)))]


peek_image_shape = expose(PeekImageShape)
