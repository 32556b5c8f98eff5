import gc
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before Ray is imported. By default it listens on the outside address, and asks the cloud metadata addresses
# where it is running unless it finds this file in the home folder.
_home = tempfile.TemporaryDirectory(prefix="raypipe-home-")
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
os.environ.setdefault("CUPY_CACHE_DIR", str(Path.home() / ".cupy" / "kernel_cache"))
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=_home.name,
    RAYPIPE_CACHE=_home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    AWS_EC2_METADATA_DISABLED="true",
    PYTHONPATH=os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]),
)

from helpers import HOST_GPU, photo, save  # noqa: E402

from raypipe.batch import gpu  # noqa: E402
from raypipe.kernels import cuda  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
CARDS = gpu.count()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not CARDS:
        pytest.skip("no CUDA card")


@pytest.fixture(scope="session")
def real_data():
    if "RAYPIPE_TEST_DATA" not in os.environ:
        pytest.skip("RAYPIPE_TEST_DATA is not set")
    return Path(os.environ["RAYPIPE_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """22 generated JPEGs of different sizes and chroma formats, in three classes."""
    root = tmp_path_factory.mktemp("photos")
    for index in range(22):
        image = photo(60 + 7 * index, 190 - 5 * index, seed=index)
        save(image, root / f"class{index % 3}" / f"{index:02}.jpg", subsampling=index % 3, quality=90)
    return root


@pytest.fixture(scope="session")
def _host_cupy():
    spec = importlib.util.spec_from_file_location("cupy", HOST_GPU / "cupy.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def host_gpu(_host_cupy, monkeypatch):
    """Stands in for a card, with the real kernels built for the host."""

    def forget_backend():
        gc.collect()
        for cache in gpu._idle_streams, gpu._returned:
            cache.clear()
        cuda._function.cache_clear()

    forget_backend()
    monkeypatch.setitem(sys.modules, "cupy", _host_cupy)
    yield _host_cupy
    forget_backend()


@pytest.fixture(params=["host build", pytest.param("card", marks=pytest.mark.gpu)])
def cupy(request):
    return request.getfixturevalue("host_gpu") if request.param == "host build" else gpu.cupy()


@pytest.fixture(params=["cpu", "host build", pytest.param("card", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "host build":
        request.getfixturevalue("host_gpu")
    return "cpu" if request.param == "cpu" else "gpu"


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "count", lambda: 0)


@pytest.fixture(scope="session")
def cluster():
    """One Ray for all tests, with real GPUs, or else with two logical ones on which the host build runs."""
    import ray

    with pytest.MonkeyPatch.context() as patch:
        if not CARDS:
            patch.setenv("PYTHONPATH", str(HOST_GPU), prepend=os.pathsep)
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=CARDS or 2,
            resources={"special": 1},
            object_store_memory=300 << 20,
            include_dashboard=False,
        )
    yield ray
    ray.shutdown()


@pytest.fixture(params=["local", "ray"])
def executor(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    return request.param


@pytest.fixture(scope="session")
def _s3_server():
    from s3 import S3

    server = S3()
    yield server
    server.close()


@pytest.fixture
def s3(_s3_server):
    _s3_server.reset()
    return _s3_server
