"""`fn.readers`."""

from raypipe.fn.readers.archives import webdataset
from raypipe.fn.readers.arrays import numpy
from raypipe.fn.readers.dataset import dataset
from raypipe.fn.readers.detection import coco
from raypipe.fn.readers.examples import tfrecord
from raypipe.fn.readers.files import file
from raypipe.fn.readers.mixing import mix
from raypipe.fn.readers.tables import csv, jsonl, parquet

__all__ = ["coco", "csv", "dataset", "file", "jsonl", "mix", "numpy", "parquet", "tfrecord", "webdataset"]
