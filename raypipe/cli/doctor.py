"""What this machine has of what raypipe can use."""

import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

from raypipe.batch import gpu
from raypipe.executors.base import default_threads

_LITTLE_SHARED_MEMORY = 1 << 30


class Finding(NamedTuple):
    name: str
    found: str
    problem: str = ""


def examine() -> Iterator[Finding]:
    """It starts no Ray, and contacts nothing."""
    yield Finding("raypipe", f"{metadata.version('raypipe')} on Python {platform.python_version()}")
    yield Finding("threads", f"{default_threads()} by default")
    address = os.environ.get("RAY_ADDRESS")
    yield Finding("Ray", f"{metadata.version('ray')}, " + (f"cluster at {address}" if address else "no RAY_ADDRESS"))
    yield _gpus()
    if os.path.isdir("/dev/shm"):
        free = shutil.disk_usage("/dev/shm").free
        advice = "Ray's object store needs more, or it falls back to disk. In Docker, raise --shm-size."
        yield Finding("shared memory", f"{free / 2**30:.1f} GiB free", advice * (free < _LITTLE_SHARED_MEMORY))


def _gpus() -> Finding:
    has_driver, builds = os.path.exists("/dev/nvidiactl"), metadata.packages_distributions().get("cupy", [])
    if len(set(builds)) > 1:
        return Finding("GPUs", " and ".join(set(builds)), "Builds of CuPy clash: uninstall all but one.")
    try:
        count = gpu.count()
    except Exception as error:  # a broken CUDA installation fails in many ways
        return Finding("GPUs", "CuPy fails", f"{type(error).__name__}: {error}")
    found = f"{count} usable, " + (f"{builds[0]} {metadata.version(builds[0])}" if builds else "no CuPy")
    advice = f"There is an NVIDIA driver. Check CUDA_VISIBLE_DEVICES, and {gpu.INSTALL_HINT}."
    return Finding("GPUs", found, advice * (has_driver and not count))
