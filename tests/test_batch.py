import pickle

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_same, compute
from hypothesis import given
from hypothesis import strategies as st

from raypipe import types
from raypipe.batch import arrow
from raypipe.batch.column import Column, allocate


@st.composite
def columns(draw):
    ndim, dtype = draw(st.integers(0, 3)), types.to_numpy_type(draw(st.sampled_from(types.DALIDataType)))
    shape = st.lists(st.integers(0, 9), min_size=ndim, max_size=ndim)
    shapes = draw(st.lists(shape, min_size=1, max_size=5) | shape.map(lambda one: [one] * 3))
    rng = np.random.default_rng(0)
    column = Column.from_samples([rng.integers(0, 3, shape).astype(dtype) for shape in shapes], "HWC"[:ndim])
    return column.take(np.array(draw(st.lists(st.integers(0, len(shapes) - 1), max_size=5)), int))


@given(columns())
def test_any_column_survives_arrow(column):
    table = arrow.to_table({"x": column})
    table.validate(full=True)
    restored = arrow.from_table(pickle.loads(pickle.dumps(table)))["x"]
    assert (restored.layout, restored.dtype, restored.ndim) == (column.layout, column.dtype, column.ndim)
    assert_same(restored.samples(), column.samples())


def test_a_dense_batch():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    batch = compute(lambda x: x, list(values), layout="HW")
    assert (len(batch), batch.shape(), batch.layout(), batch.dtype) == (2, [(3, 4)] * 2, "HW", types.FLOAT)
    for array in np.asarray(batch), np.from_dlpack(batch), batch.to_arrow().to_numpy_ndarray():
        assert np.array_equal(array, values)
        assert np.shares_memory(array, batch.as_array())
    assert_same([batch.at(-1), batch[0]], values[::-1])
    assert_same(list(pickle.loads(pickle.dumps(batch))), values)


def test_a_ragged_batch():
    batch = compute(lambda x: x, [np.arange(2), np.arange(3)])
    assert batch.to_arrow().to_pylist() == [{"data": [0, 1], "shape": [2]}, {"data": [0, 1, 2], "shape": [3]}]
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\)"):
        batch.as_array()


@pytest.mark.parametrize("values", [[1, 2], [0.5, 2.0], [True, False], ["é", ""], [b"\0a", b""]])
def test_scalars_text_and_bytes_are_plain_arrow_arrays(values, executor):
    array = compute(lambda x: x, values, executor=executor).to_arrow()
    assert not pa.types.is_nested(array.type)
    assert array.to_pylist() == values


@pytest.mark.parametrize("hold", [lambda view: view, memoryview, np.from_dlpack, pa.py_buffer])
def test_memory_is_used_again_only_when_nothing_can_see_it(hold):
    array = allocate(3 << 20, np.int16)
    array[:], address = 7, array.ctypes.data
    held = hold(array.reshape(2, -1)[1].view(np.uint8)[2:])
    del array
    others = [allocate(3 << 20, np.int16) for _ in range(10)]
    assert address not in [other.ctypes.data for other in others]
    assert np.frombuffer(held, np.int16).min() == 7
    del held
    assert allocate(3 << 20, np.int16).ctypes.data == address
