"""Shuffled reading alone, beside the fastest peer for each format.

python benchmarks/readers.py parquet
python benchmarks/readers.py webdataset --photos FOLDER [--bytes 2000]
python benchmarks/readers.py tfrecord --photos FOLDER [--bytes 2000]
"""

import argparse
import io
import itertools
import os
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from measure import compare, report_rate, start_ray
from recipes import CORES

FILES, ROWS_A_FILE, ROWS_A_GROUP, ARCHIVE_BYTES = 8, 1_000_000, 100_000, 60 << 20
ROW_BATCH, RECORD_BATCH = 1024, 64


def write_rows(folder, files=FILES):
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    for number in range(files):
        table = {f"x{column}": random.random(ROWS_A_FILE, np.float32) for column in range(8)}
        table |= {"id": number * ROWS_A_FILE + np.arange(ROWS_A_FILE), "label": random.integers(0, 9, ROWS_A_FILE)}
        pq.write_table(pa.table(table), folder / f"{number:03}.parquet", row_group_size=ROWS_A_GROUP)


def write_records(kind, folder, photos, most_bytes):
    """With the index files that DALI needs for TFRecords."""
    from raypipe.formats.tfrecord import checksum

    def field(number, data):
        size, digits = len(data), []
        while size > 127:
            size, digits = size >> 7, [*digits, size & 127 | 128]
        return bytes([number << 3 | 2, *digits, size]) + data

    blobs = [path.read_bytes()[:most_bytes] for path in sorted(Path(photos).rglob("*")) if path.is_file()]
    blobs *= min(ARCHIVE_BYTES // sum(map(len, blobs)) + 1, 50)
    for number in range(FILES):
        if kind == "webdataset":
            with tarfile.open(folder / f"{number}.tar", "w", format=tarfile.GNU_FORMAT) as archive:
                for (key, blob), extension in itertools.product(enumerate(blobs), ("jpg", "cls")):
                    info, data = tarfile.TarInfo(f"{key}.{extension}"), blob if extension == "jpg" else b"7"
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))
            continue
        with open(folder / f"{number}.tfrecord", "wb") as records, open(folder / f"{number}.idx", "w") as index:
            for blob in blobs:
                features = {b"image": field(1, field(1, blob)), b"label": field(3, field(1, b"\x07"))}
                record = field(1, b"".join(field(1, field(1, name) + field(2, one)) for name, one in features.items()))
                length = struct.pack("<Q", len(record))
                print(records.tell(), len(record) + 16, file=index)
                records.write(
                    length + struct.pack("<I", checksum(length)) + record + struct.pack("<I", checksum(record))
                )


def graph(library, kind, folder):
    def paths(suffix):
        return [str(path) for path in sorted(folder.glob(f"*.{suffix}"))]

    if kind == "parquet":
        return list(library.fn.readers.parquet(folder, random_shuffle=True).values())
    if kind == "webdataset":
        return library.fn.readers.webdataset(paths=paths("tar"), ext=["jpg", "cls"], random_shuffle=True)
    types = library.tfrecord
    features = {
        "image": types.FixedLenFeature((), types.string, ""),
        "label": types.FixedLenFeature([1], types.int64, 0),
    }
    files = {"path": paths("tfrecord"), "index_path": paths("idx")}
    return list(library.fn.readers.tfrecord(**files, features=features, random_shuffle=True).values())


def with_raypipe(kind, folder, executor):
    import raypipe

    pipe = raypipe.Pipeline(ROW_BATCH if kind == "parquet" else RECORD_BATCH, executor=executor)
    with pipe:
        pipe.set_outputs(*graph(raypipe, kind, folder))
    for step in itertools.chain.from_iterable(pipe.iterator().epochs()):
        arrays = [batch.as_array() for batch in step] if kind == "parquet" else step
        yield len(arrays[0])


def with_dali(kind, folder):
    import nvidia.dali.tfrecord

    pipe = nvidia.dali.Pipeline(RECORD_BATCH, CORES, None)
    with pipe:
        pipe.set_outputs(*graph(nvidia.dali, kind, folder))
    while True:
        yield len(pipe.run()[0])


def with_ray_data(folder):
    """Its quickest shuffle: the files' order, and a buffer in the consumer."""
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = ray.data.read_parquet(str(folder), shuffle="files")
    while True:
        for batch in rows.iter_batches(batch_size=ROW_BATCH, local_shuffle_buffer_size=250_000):
            yield len(batch["id"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=["parquet", "webdataset", "tfrecord"])
    parser.add_argument("--photos", help="the records' contents")
    parser.add_argument("--bytes", type=int, help="cut each record to this size")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.format != "parquet" and not options.photos:
        parser.error("this format needs --photos")
    if options.contender:
        data = Path(os.environ["BENCHMARK_DATA"])
        if "Ray" in options.contender:
            start_ray()
        sizes = {
            "raypipe": with_raypipe(options.format, data, "local"),
            "raypipe on Ray": with_raypipe(options.format, data, "ray"),
            "DALI": with_dali(options.format, data),
            "Ray Data": with_ray_data(data),
        }
        report_rate(sizes[options.contender], options.seconds)
    else:
        with tempfile.TemporaryDirectory() as made, tempfile.TemporaryDirectory() as cache:
            os.environ.update(BENCHMARK_DATA=made, RAYPIPE_CACHE=cache)
            if options.format == "parquet":
                write_rows(Path(made))
            else:
                write_records(options.format, Path(made), options.photos, options.bytes)
            peer = "Ray Data" if options.format == "parquet" else "DALI"
            compare(f"Shuffled {options.format}", ["raypipe", "raypipe on Ray", peer], options.rounds)
