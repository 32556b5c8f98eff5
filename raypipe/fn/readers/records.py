"""Samples that are ranges of bytes in larger files: tar members, and TFRecords."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raypipe.batch import gpu, tables
from raypipe.batch.arrow import to_arrow
from raypipe.batch.column import Column, Ints, allocate, starts_of
from raypipe.fn.readers.stored import StoredReader
from raypipe.fn.readers.windows import ReadRows, take_from_windows
from raypipe.formats.contents import Contents
from raypipe.formats.indexes import Index
from raypipe.graph.call import Call
from raypipe.graph.operator import operator
from raypipe.jit import read_only
from raypipe.kernels.files import read_ranges

_GAP_BYTES, _REQUEST_BYTES = 32 << 10, 4 << 20  # ranges this close share a request, up to about this size


@operator()
class RecordReader(StoredReader):
    """Plain files are read by sample. If any is compressed, each file is a block."""

    def set_places(self, indexes: Sequence[Index], places: Sequence[Ints]) -> Ints:
        """For each file, the offset and size of each part of each sample."""
        counts = np.array([len(own) for own in places])
        self._places = read_only(np.concatenate(places))
        self._compressions = [str(index["compression"]) for index in indexes]
        self._paths = Column.from_bytes([path + b"\0" for path in self.paths_as_bytes])
        self._file_sizes = np.array([file.size for file in self.files])
        self._is_local = all(file.is_local for file in self.files)
        if any(self._compressions):
            self._filled = np.flatnonzero(counts)
            self.read_in_blocks(counts[self._filled], np.array([own[..., 1].sum() for own in places])[self._filled])
        return counts

    def read_parts(self, call: Call) -> list[Column]:
        if self.blocks:
            table = take_from_windows(self, self._open_block, call)
            return [tables.bytes_column(column.chunk(0)) for column in table.columns]
        indices = call.keys % self.size
        places, files = self._places[indices], self.file_of(indices)
        new_buffer = gpu.pinned if call.replica.has_gpu else allocate
        parts = [
            Column.packed_in(new_buffer(int(sizes.sum()), np.uint8), sizes[:, None], kind="bytes")
            for sizes in places[..., 1].T
        ]
        # Rows of file, offset, size, part and row, in the order in which they are stored.
        rows, numbers = np.divmod(np.arange(len(call) * len(parts)), len(parts))
        ranges = np.column_stack([files[rows], places.reshape(-1, 2), numbers, rows])
        ranges = ranges[np.lexsort((ranges[:, 1], ranges[:, 0]))]
        ranges = ranges[ranges[:, 2] > 0]
        if self._is_local:
            ranges = ranges[self._read_local(ranges, parts) :]  # Python says what is wrong with the rest
        if len(ranges):
            requests = _coalesced(ranges)
            call.replica.io.share(lambda number: self._fetch(requests[number], parts), range(len(requests)))
        return parts

    def _read_local(self, ranges: Ints, parts: Sequence[Column]) -> int:
        addresses = np.array([part.address + part.starts for part in parts])[ranges[:, 3], ranges[:, 4]]
        files = ranges[:, 0]
        table = np.column_stack([self._paths.starts[files], self._file_sizes[files], ranges[:, 1:3], addresses])
        return read_ranges(read_only(self._paths.data), table)

    def _fetch(self, ranges: Ints, parts: Sequence[Column]) -> None:
        file, first = ranges[0, :2].tolist()
        data = np.frombuffer(self.files[file].read(first, int(ranges[:, 1:3].sum(1).max()) - first), np.uint8)
        for _, offset, size, part, row in ranges.tolist():
            parts[part].sample(row)[:] = data[offset - first :][:size]

    def _open_block(self, block: int) -> ReadRows:
        file, streams = int(self._filled[block]), list[Contents]()

        def read(start: int, stop: int) -> pa.Table:
            contents = streams.pop() if streams else Contents(self.files[file], self._compressions[file])
            places = self._places[self._firsts[file] :][start:stop]
            parts = [
                Column.packed_in(allocate(int(n.sum()), np.uint8), n[:, None], kind="bytes") for n in places[..., 1].T
            ]
            ranges = places.reshape(-1, 2)
            for number in np.flatnonzero(ranges[:, 1])[np.argsort(ranges[ranges[:, 1] > 0, 0])].tolist():
                offset, size = ranges[number].tolist()
                if len(data := contents.view(offset, size)[:size]) < size:
                    raise contents.file.changed()
                parts[number % len(parts)].sample(number // len(parts))[:] = data
            streams.append(contents)  # only if nothing failed
            return pa.table(list(map(to_arrow, parts)), list(map(str, range(len(parts)))))

        return read


def _coalesced(ranges: Ints) -> list[Ints]:
    files, offsets, sizes = ranges[:, :3].T
    is_apart = (np.diff(files) != 0) | (np.diff(offsets) - sizes[:-1] > _GAP_BYTES)
    is_full = np.diff(starts_of(sizes) // _REQUEST_BYTES) != 0
    return np.split(ranges, np.flatnonzero(is_apart | is_full) + 1)
