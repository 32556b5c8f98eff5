"""`fn.readers.tfrecord`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from raypipe import tfrecord as kinds
from raypipe.batch.column import Column, Ints
from raypipe.errors import did_you_mean
from raypipe.fn.readers.records import RecordReader
from raypipe.fn.readers.stored import Paths, path_first
from raypipe.fn.values import to_sample
from raypipe.formats import tfrecord as records
from raypipe.formats.contents import COMPRESSED_SUFFIXES, Bytes
from raypipe.graph.call import Call
from raypipe.graph.operator import operator
from raypipe.jit import read_only
from raypipe.tfrecord import Feature

_STORED = {kinds.string: records.BYTES, kinds.float32: records.FLOATS, kinds.int64: records.INTEGERS}
_NAMES = {records.NONE: "empty", records.BYTES: "string", records.FLOATS: "float32", records.INTEGERS: "int64"}


@operator("readers.tfrecord")
class TFRecord(RecordReader):
    """Read `tf.train.Example` records, and give a dict with a node for each of `features`.

    Their types come from `raypipe.tfrecord`. Files may be compressed, and need no index file. A record whose
    checksum is wrong is a bad sample.
    """

    path: Paths
    features: Mapping[str, Feature]

    suffixes = ("", *COMPRESSED_SUFFIXES)  # these files have no customary name

    def check(self) -> None:
        super().check()
        try:
            self.features = {name: Feature(*feature) for name, feature in self.features.items()}
            self._defaults = {name: _default(feature) for name, feature in self.features.items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            self.fail(f"`features` maps names to raypipe.tfrecord's features, whose defaults must fit ({error}).")
        if not self.features:
            self.fail("`features` is empty.")
        self.output_names = list(self.features)

    @property
    def output_count(self) -> int:
        return len(self.features)

    def load(self) -> Ints:
        indexes = self.indexes(records.index)
        there = {
            pair for index in indexes for pair in zip(index["names"].tolist(), index["kinds"].tolist(), strict=True)
        }
        for name, feature in self.features.items():
            if there and not {kind for own, kind in there if own == name} & {_STORED[feature.dtype]}:
                listed = [f"{own}: {_NAMES[kind]}" for own, kind in sorted(there)]
                hint = did_you_mean(name, {own for own, _ in there} - {name})
                raise ValueError(
                    f"no record has {name!r} as {_NAMES[_STORED[feature.dtype]]}.{hint} There are {listed}"
                )
        counts = self.set_places(indexes, [index["places"][:, None] for index in indexes])
        if counts.any() and not there:
            raise ValueError(f"the records of {self.files[0].path} are not tf.train.Example messages with features")
        return counts

    def run(self, call: Call) -> Sequence[Column]:
        (stored,) = self.read_parts(call)
        call.sample_names = self.sample_names(call.keys % self.size)
        data, sizes = read_only(stored.data), stored.sizes - records.FOOTER
        call.require(records.are_intact(data, stored.starts, sizes), lambda row: "the record's checksum is wrong.")
        table, sound = records.list_features(data, stored.starts.copy(), sizes)
        call.require(sound, lambda row: "the record is not a tf.train.Example.")
        return [self._feature(name, data, table, call) for name in self.features]

    def _feature(self, name: str, data: Bytes, table: Ints, call: Call) -> Column:
        shape, kind = self.features[name].shape, _STORED[self.features[name].dtype]
        found = records.find_feature(data, table, records.name_bytes(name), len(call))
        call.require(
            (found[:, 0] == kind) | (found[:, 0] <= records.NONE),
            lambda row: f"{name!r} is {_NAMES[found[row, 0]]}, not {_NAMES[kind]}.",
        )
        counts = records.count_values(data, found, kind)
        call.require(counts >= 0, lambda row: f"the list of {name!r} is malformed.")
        varies, default = shape[:1] == (-1,), self._defaults[name]
        unit = 1 if kind == records.BYTES else math.prod(shape[varies:])
        fits = counts % unit == 0 if varies and kind != records.BYTES else counts == unit
        call.require(
            fits | ((counts == 0) & (default is not None)),
            lambda row: f"{name!r} has {counts[row]} value(s), but takes {'a multiple of ' * varies}{unit}.",
        )
        values = records.read_values(data, found, kind, int(counts.sum()))
        if kind == records.BYTES:
            column = Column(data, np.diff(values), values[:, 0].copy(), kind="bytes")
        elif varies:
            return Column.packed_in(
                values, np.column_stack([counts // unit, *(np.full(len(call), n) for n in shape[1:])])
            )
        else:
            column = Column.from_array(values.reshape(-1, *shape))
        if len(column) == len(call):
            return column
        present = iter(column.samples())
        return Column.from_samples([next(present) if count else default for count in counts], kind=column.kind)


def _default(feature: Feature) -> np.ndarray | None:
    kind, varies = _STORED[feature.dtype], feature.shape[:1] == (-1,)
    if min(feature.shape[varies:], default=1) < 1:
        raise ValueError(f"{feature.shape} is not a shape")
    default = (b"" if kind == records.BYTES else 0) if varies else feature.default
    if default is None:
        return None
    if kind == records.BYTES:
        return to_sample(default if isinstance(default, str) else bytes(default))[0]
    return np.broadcast_to(np.array(default, _NAMES[kind]), feature.shape[varies:]).copy()


tfrecord = path_first(TFRecord)
