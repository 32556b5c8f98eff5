"""Parquet files: what their footers say, and their row groups a part at a time."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raypipe.formats.indexes import Index
from raypipe.formats.storage import StoredFile

_STREAM_BUFFER = 4 << 20
_INDEX_BYTES = 4  # a dictionary's data pages hold less than this for each value


@functools.lru_cache(256)
def metadata(file: StoredFile) -> pq.FileMetaData:
    with file.open() as source:
        return pq.read_metadata(source)


def schema_of(file: StoredFile) -> pa.Schema:
    with file.open() as source:
        return pq.ParquetFile(source, metadata=metadata(file)).schema_arrow


def index(file: StoredFile, columns: Sequence[str]) -> Index:
    """Each row group's rows and bytes in memory, and the columns whose values repeat too much to spell out."""
    footer, groups, repetitive = metadata(file), [], set()
    paths = [footer.schema.column(number).path for number in range(footer.num_columns)]
    leaves = [n for n, path in enumerate(paths) if any(f"{path}.".startswith(f"{column}.") for column in columns)]
    for group in map(footer.row_group, range(footer.num_row_groups)):
        size = 0
        for chunk in map(group.column, leaves):
            size += max(chunk.total_uncompressed_size, (4 if "32" in chunk.physical_type else 8) * chunk.num_values)
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                pages = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
                if pages < _INDEX_BYTES * chunk.num_values:
                    repetitive.add(chunk.path_in_schema)
        groups.append((group.num_rows, size))
    return {
        "groups": np.array(groups, np.int64).reshape(-1, 2),
        "schema": np.frombuffer(schema_of(file).remove_metadata().serialize(), np.uint8),
        "repetitive": np.array(sorted(repetitive), str),
    }


def read_group(
    file: StoredFile, group: int, columns: Sequence[str], repetitive: Sequence[str], rows: int | None
) -> Iterator[pa.Table]:
    """The whole row group at once or, given `rows`, a stream of tables of that length."""
    with file.open() as source:
        reader = pq.ParquetFile(
            source,
            metadata=metadata(file),
            read_dictionary=repetitive,
            binary_type=pa.large_binary(),
            pre_buffer=rows is None and not file.is_local,
            buffer_size=0 if rows is None else _STREAM_BUFFER,
            page_checksum_verification=True,
        )
        for batch in reader.iter_batches(rows or metadata(file).row_group(group).num_rows, [group], columns, False):
            yield pa.table(batch)
