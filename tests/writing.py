"""What the writers' tests share."""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from helpers import numbers

from raypipe import fn, pipeline_def

MANIFEST = "_raypipe_manifest.json"
FORMATS = ["parquet", "webdataset"]


def noise(index):
    """1,000 bytes that do not compress."""
    return np.random.default_rng(int(np.ravel(index)[0])).bytes(1000)


@pipeline_def(batch_size=8, seed=0, executor="local")
def records(count=100, function=noise, keep=None):
    index = numbers(count)
    if keep:
        fn.filter(keep(index))
    return {"id": index[0], "bin": fn.python_function(index, function=function)}


def write(pipe, path, format="parquet", **options):
    return getattr(pipe, f"write_{format}")(path, **{"target_file_bytes": 20_000, "progress": False, **options})


def members(shard):
    with tarfile.open(shard) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def stored_ids(folder):
    """Of the `records` in every visible file, each of which must be whole."""
    found = []
    for path in sorted(Path(folder).glob("[!_]*")):
        if path.suffix == ".parquet":
            found += [(row["id"], row["bin"]) for row in pq.read_table(path).to_pylist()]
        elif path.suffix == ".tar":
            contents = list(members(path).values())
            found += zip(map(int, contents[::2]), contents[1::2], strict=True)
    assert all(data == noise(index) for index, data in found)
    return [index for index, _ in found]


def snapshot(folder, pattern="**/*"):
    """It differs if a file was written again, even with the same bytes."""
    files = filter(Path.is_file, Path(folder).glob(pattern))
    return {str(path): (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in files}


class Watched(LocalFileSystem):
    """Local files through fsspec. `before(action, path)` hears of each change before it is made."""

    cachable = False

    def __init__(self, before):
        super().__init__()
        self.before = before

    def _open(self, path, mode="rb", **options):
        if "w" not in mode:
            return super()._open(path, mode, **options)
        self.before("create", path)
        file = super()._open(path, mode, **options)
        write = file.write
        file.write = lambda data: (self.before("write", path), write(data), file.flush())[1]
        return file

    def mv(self, source, target, **options):
        self.before("move", target)
        super().mv(source, target, **options)

    def rm(self, path, **options):
        self.before("remove", path)
        super().rm(path, **options)
