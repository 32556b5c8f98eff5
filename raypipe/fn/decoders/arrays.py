"""`fn.decoders.numpy`."""

from collections.abc import Sequence
from dataclasses import field

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.cast import convert
from raypipe.fn.checks import require_files
from raypipe.formats import npy
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.types import DALIDataType

__all__ = ["numpy"]


@operator("decoders.numpy")
class Numpy(Operator):
    """Decode .npy files of booleans, integers or floats. Nothing is unpickled.

    A batch's files must agree in their number of dimensions, and in type unless they are cast to `dtype`.
    """

    data: DataNode = field(kw_only=False)
    dtype: DALIDataType | None = None

    devices = ("cpu",)

    def run(self, call: Call) -> Sequence[Column]:
        return [decode_arrays(call, call.host_input(self.data), self.dtype)]


def decode_arrays(call: Call, files: Column, dtype: DALIDataType | None = None) -> Column:
    if (alike := npy.parse_alike(require_files(files))) is not None:
        return alike if dtype is None else alike.with_data(convert(alike.data, types.to_numpy_type(dtype)))
    arrays = []
    for row, file in enumerate(files.samples()):
        try:
            arrays.append(npy.parse(file))
        except ValueError as error:
            call.reject(row, f"{error}.")
    call.stop_if_rejected()
    if dtype is not None:
        arrays = [convert(array, types.to_numpy_type(dtype)) for array in arrays]
    forms = {(array.ndim, array.dtype) for array in arrays}
    if len(forms) > 1:
        found = sorted(f"{ndim}-D {own}" for ndim, own in forms)
        raise TypeError(f"the files of a batch must agree in type and dimensions, but there are {found}")
    return Column.from_samples(arrays)


numpy = expose(Numpy)
