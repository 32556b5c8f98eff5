import gc
import itertools
import os
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
from helpers import HOST_GPU, assert_same, compute, recipe, run_script, samples, stream_bytes

from raypipe import fn
from raypipe.batch import gpu
from raypipe.errors import OperatorError, ResourceError
from raypipe.kernels import (
    colour,
    correlate,
    cuda,
    jpeg_gpu,
    linear,
    lookup,
    noise,
    reduce,
    render_gpu,
    resample,
    spectrum,
    strided,
    twins,
    warp,
    waveform,
    window,
)

U8, I16, F16, F32 = map(np.dtype, ("uint8", "int16", "float16", "float32"))
PROGRAMS = [
    jpeg_gpu.ENTROPY,
    jpeg_gpu.PIXELS,
    render_gpu.program(U8, U8, F16, True),
    render_gpu.program(I16, F32, F32, False),
    render_gpu.program(F32, None, U8, True),
    render_gpu.program(np.dtype("uint64"), None, np.dtype("uint64"), False),
    *(twins.program(pair, U8, F32) for pair in (colour.MIX, correlate.CORRELATE, noise.NOISE, warp.WARP)),
    twins.program(lookup.LOOK_UP, I16, U8),
    twins.program(window.WINDOWS, U8, U8),
    spectrum.PROGRAM,
    *(twins.program(pair, I16, F32) for pair in (linear.MAP, reduce.RESCALE, resample.RESAMPLE, waveform.EMPHASISE)),
    twins.program(reduce.REDUCE, U8, U8),
    twins.program(reduce.REDUCE, F32, np.dtype("float64")),
    twins.program(strided.COPY, U8, U8),
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.file)
def test_nvrtc_compiles_it_without_warnings_or_spills(program, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, unit = nvrtc.nvrtcCreateProgram(program.source.encode(), program.file.encode(), 0, [], [])
    options = [*cuda.OPTIONS, f"-arch={architecture}", "--ptxas-options=-warn-spills", "-diag-suppress=177"]
    (status,) = nvrtc.nvrtcCompileProgram(unit, len(options), [option.encode() for option in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(unit)[1])  # never `bytes`: CPython shares those of length 1
    nvrtc.nvrtcGetProgramLog(unit, log)
    assert (status, log.decode().strip("\0\n ")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
    assert nvrtc.nvrtcGetCUBINSize(unit)[1] > 0


def test_every_cu_file_is_compiled():
    shipped = {name for name in os.listdir(os.path.dirname(cuda.__file__)) if name.endswith(".cu")}
    assert shipped == {program.file for program in PROGRAMS}


def test_the_recipe_gives_the_cpus_bytes_with_several_streams(cupy, photos):
    on_gpu = recipe(photos, "mixed", executor="local", num_threads=4)
    assert "GPU 0" in on_gpu.explain()
    assert stream_bytes(on_gpu) == stream_bytes(recipe(photos, executor="local"))
    images, labels = on_gpu.run()
    assert (images.device, labels.device) == ("gpu", "cpu")
    assert isinstance(images.as_array(), cupy.ndarray)
    with pytest.raises(TypeError, match="as_cpu"):
        np.asarray(images)


def test_without_a_gpu(no_gpu, photos):
    with pytest.raises(ResourceError, match=r"(?s)image_random_crop.*gpu_fallback=True.*helpers.py"):
        recipe(photos, "mixed", executor="local").run()
    with pytest.raises(ResourceError, match="gpu_fallback=True"):
        recipe(photos, "mixed", debug=True).run()
    fallen_back = recipe(photos, "mixed", executor="local", gpu_fallback=True)
    assert "for want of a GPU" in fallen_back.explain()
    assert stream_bytes(fallen_back) == stream_bytes(recipe(photos, executor="local"))


def test_running_out_of_memory_is_a_clear_error(host_gpu, photos, monkeypatch):
    def refuse(size, dtype):
        raise host_gpu.OutOfMemoryError("Out of memory allocating 512 bytes")

    monkeypatch.setattr(host_gpu, "empty", refuse)
    with pytest.raises(OperatorError, match=r"(?s)image_random_crop: the GPU has run out .* 512 bytes.*`batch_size`"):
        recipe(photos, "mixed", executor="local", on_error="skip").run()


def test_python_functions_get_cupy_arrays(cupy):
    def double(values):
        assert isinstance(values, cupy.ndarray)
        return values * 2

    inputs = [np.arange(size) for size in (3, 0, 500)]
    batch = compute(lambda x: fn.python_function(x, function=double).cpu(), inputs, device="gpu")
    assert batch.device == "cpu"
    assert_same(samples(batch), [2 * values for values in inputs])


def test_memory_outlives_the_work_that_a_consumer_has_queued(host_gpu):
    def deliver():
        return compute(lambda x: x, [np.arange(5)], device="gpu")

    batch, stream = deliver(), host_gpu.cuda.Stream()
    memory = weakref.ref(batch._loan._array)
    with stream:
        view = host_gpu.from_dlpack(batch)[1:]
        stream.enqueue(lambda: None)
    del batch, view
    gc.collect()
    deliver()
    assert memory() is not None
    stream.synchronize()
    deliver()
    assert memory() is None


@pytest.mark.gpu
def test_a_slow_consumer_on_its_own_stream_reads_intact_batches(photos):
    cupy = gpu.cupy()
    stall = cupy.ElementwiseKernel("", "int8 y", "for (int k = 0; k < 50; k++) __nanosleep(1000000); y = 0;")
    copies = []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for images, _ in recipe(photos, "mixed", executor="local", batch_size=1):
            stall(cupy.empty(1, np.int8))
            copies.append(cupy.from_dlpack(images).copy())
        stream.synchronize()
    expected = [images.as_array() for images, _ in recipe(photos, executor="local", batch_size=1)]
    assert_same([copy.get() for copy in copies], expected)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not on the path")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_damaged_jpegs_under_compute_sanitizer(tool):
    script = "import cupy; cupy.cuda.set_allocator(None); from fuzz_jpeg import *; main(200, 0, on_gpu)"
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "on_gpu decoded" in done.stdout


def test_damaged_jpegs_stay_in_bounds_and_agree_with_libjpeg():
    """The kernels run under the address and undefined-behaviour sanitisers, and Numba checks every index."""
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    output = run_script(
        "from fuzz_jpeg import *; main(400, 0, on_gpu); main(3000, 1, on_cpu)",
        LD_PRELOAD=runtime,
        ASAN_OPTIONS="detect_leaks=0",
        HOST_GPU_FLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all --param=asan-stack=0",
        NUMBA_BOUNDSCHECK="1",
        NUMBA_CACHE_DIR=str(HOST_GPU / "__pycache__" / "bounds-checked"),
        PYTHONPATH=os.pathsep.join([str(HOST_GPU), os.environ["PYTHONPATH"]]),
    )
    counts = dict(line.rsplit(" ", 1) for line in output.splitlines())
    outcomes = itertools.product(["on_gpu", "on_cpu"], ["decoded", "suspect", "not baseline"])
    assert min(int(counts[" ".join(outcome)]) for outcome in outcomes) > 20
