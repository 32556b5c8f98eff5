"""`fn.readers.numpy`."""

from collections.abc import Sequence

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice, given_arguments
from raypipe.fn.decoders.arrays import decode_arrays
from raypipe.fn.image.bounds import require_inside, trim
from raypipe.fn.image.cut import cut
from raypipe.fn.readers.files import ListedFiles
from raypipe.formats import file_sets
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import expose, operator

_STARTS, _ENDS = ("roi_start", "rel_roi_start"), ("roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape")
Coordinates = float | Sequence[float] | DataNode | None


@operator("readers.numpy")
class Numpy(ListedFiles):
    """Read .npy files: those under `file_root` that match `file_filter`, those in `file_list`, or `files`.

    `roi_start` with `roi_end` or `roi_shape`, or their `rel_` forms, keep a box on `roi_axes`. One that reaches
    outside is an error, unless `out_of_bounds_policy` is "pad" (with `fill_value`) or "trim_to_shape".
    """

    file_filter: str = "*.npy"
    roi_start: Coordinates = None
    rel_roi_start: Coordinates = None
    roi_end: Coordinates = None
    rel_roi_end: Coordinates = None
    roi_shape: Coordinates = None
    rel_roi_shape: Coordinates = None
    roi_axes: int | Sequence[int] = ()
    out_of_bounds_policy: str = "error"
    fill_value: float = 0.0

    devices = ("cpu", "gpu")
    labelled = False
    outside_identity = (*ListedFiles.outside_identity, "file_filter")
    no_effect = (*ListedFiles.no_effect, "cache_header_information", "register_buffers", "use_o_direct")

    def check(self) -> None:
        super().check()
        check_choice(self, "out_of_bounds_policy", ("error", "pad", "trim_to_shape"))
        for names in given_arguments(self, _STARTS), given_arguments(self, _ENDS):
            if len(names) > 1:
                self.fail(f"give only one of `{names[0]}` and `{names[1]}`.")

    def scan(self) -> tuple[list[str], Sequence[int]]:
        found = file_sets.scan(self._storage, self._root, file_sets.matcher([self.file_filter], False), bool)
        names = [name for own in found.values() for name in own]
        return names, [0] * len(names)

    def run(self, call: Call) -> Sequence[Column]:
        column = call.place(decode_arrays(call, self.read_files(call)))
        if not given_arguments(self, _STARTS + _ENDS):
            return [column]
        corner, size = self._box(call, column.shapes)
        if self.out_of_bounds_policy == "trim_to_shape":
            corner, size = trim(corner, size, column.shapes)
        elif self.out_of_bounds_policy == "error":
            require_inside(call, corner, size, column.shapes)
        return [cut(call, column, corner, size, fills=convert(np.array([[self.fill_value]], float), column.dtype))]

    def _box(self, call: Call, whole: Ints) -> tuple[Ints, Ints]:
        axes = np.ravel(self.roi_axes).astype(np.int64) if np.size(self.roi_axes) else np.arange(whole.shape[1])
        low, high = np.zeros(whole.shape), whole.astype(np.float64)
        for name in given_arguments(self, _STARTS + _ENDS):
            is_relative = name.startswith("rel_")
            values = call.vectors(name, np.float32 if is_relative else np.int64, len(axes))
            values = values * whole[:, axes].astype(np.float32) if is_relative else values
            (low if name in _STARTS else high)[:, axes] = values + (low[:, axes] if "shape" in name else 0)
        call.require((low <= high).all(1), lambda row: f"a box cannot go from {low[row]} to {high[row]}.")
        corner, end = (convert(bound, np.dtype(np.int64)) for bound in (low, high))
        return corner, end - corner


numpy = expose(Numpy)
