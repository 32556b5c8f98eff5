"""The same numbered samples in every format. Sample `i` has the text `i` and some filling."""

import gzip
import io
import json
import struct
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypipe import fn, pipeline_def
from raypipe import tfrecord as tfrec


def write_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def sized(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def example(**features):
    def feature(values):
        if isinstance(values, bytes):
            return sized(1, sized(1, values))
        if np.asarray(values).dtype.kind == "f":
            return sized(2, sized(1, np.asarray(values, "<f4").tobytes()))
        return sized(3, sized(1, b"".join(map(varint, np.ravel(values).tolist()))))

    return sized(1, b"".join(sized(1, sized(1, name.encode()) + sized(2, feature(v))) for name, v in features.items()))


def framed(record):
    from raypipe.formats.tfrecord import checksum

    length = struct.pack("<Q", len(record))
    return length + struct.pack("<I", checksum(length)) + record + struct.pack("<I", checksum(record))


def write(kind, folder, counts, filling=0):
    """A file for each count. Parquet gets one file, with a row group for each."""
    folder.mkdir(exist_ok=True)
    random, first, tables = np.random.default_rng(0), 0, []
    for number, count in enumerate(counts):
        texts = [f"#{i} {random.bytes(filling // 2).hex()}" for i in range(first, first + count)]
        path, first = folder / f"{number:03}.{kind}", first + count
        if kind == "parquet":
            tables.append(pa.table({"text": pa.array(texts, pa.string())}))
        elif kind.startswith("tar"):
            members = [(f"{i}.text", text.encode()) for i, text in enumerate(texts)]
            write_tar(path, members, "w:gz" if kind.endswith("gz") else "w")
        else:
            data = {
                "csv": lambda texts: "\n".join(["text", *texts]).encode(),
                "jsonl": lambda texts: "".join(json.dumps({"text": text}) + "\n" for text in texts).encode(),
                "tfrecord": lambda texts: b"".join(framed(example(text=text.encode())) for text in texts),
            }[kind.removesuffix(".gz")](texts)
            path.write_bytes(gzip.compress(data, 1) if kind.endswith("gz") else data)
    if tables:
        with pq.ParquetWriter(folder / "all.parquet", tables[0].schema) as writer:
            for table in tables:
                writer.write_table(table)
    return folder


KINDS = ["parquet", "csv", "csv.gz", "jsonl", "tar", "tar.gz", "tfrecord", "tfrecord.gz"]


def node(kind, path, **arguments):
    if kind.startswith("tar"):
        return fn.readers.webdataset(path, ext="text", **arguments)
    if kind.startswith("tfrecord"):
        return fn.readers.tfrecord(path, features={"text": tfrec.FixedLenFeature((), tfrec.string)}, **arguments)[
            "text"
        ]
    return getattr(fn.readers, kind.removesuffix(".gz"))(path, columns=["text"], **arguments)


def reading(graph, batch_size=1000, **settings):
    return pipeline_def(graph)(batch_size=batch_size, **{"executor": "local", "seed": 1, **settings})


def numbers_in(batch):
    return [int(text.split()[0][1:]) for text in batch.to_arrow().to_pylist()]


def all_numbers(iterator):
    return [number for step in iterator for number in numbers_in(step[0])]


def rows(graph, **settings):
    """Every output's values over one epoch, as plain Python."""
    steps = [list(step.values()) if isinstance(step, dict) else step for step in reading(graph, **settings)]

    def plain(batch):
        return batch.to_arrow().to_pylist() if batch.kind != "tensor" else [sample.tolist() for sample in batch]

    return [[value for batch in output for value in plain(batch)] for output in zip(*steps, strict=True)]
