"""Files with a JSON object on each line."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from raypipe.formats.contents import Contents
from raypipe.formats.indexes import Index
from raypipe.formats.lines import NO_DELIMITER, Chunk, chunks, open_text, text_start
from raypipe.formats.storage import StoredFile

_MOST_NAMES = 100  # to list in a message


def parse(text: Any, schema: pa.Schema) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(text)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )


def widest(schemas: Sequence[pa.Schema]) -> pa.Schema:
    return pa.unify_schemas(schemas, promote_options="permissive")


def first_names(contents: Contents) -> list[str]:
    """The fields of the first megabyte's objects."""
    first = next(chunks(contents, NO_DELIMITER, text_start(contents)), None)
    return list({name: None for item in _objects(first) for name in item}) if first else []


def index(file: StoredFile, columns: Sequence[str]) -> Index:
    """Arrow would take dates for times and stumble on fields that nobody asked for, so Python finds the types."""
    contents, schema, table = open_text(file), pa.schema([]), []
    choices = [{column, column.partition(".")[0]} for column in columns]
    names: dict[str, None] = {}
    for chunk in chunks(contents, NO_DELIMITER, text_start(contents)):
        if not all(choice & {*schema.names} for choice in choices) or not _fits(chunk, schema):
            objects = _objects(chunk)
            names |= {name: None for item in objects for name in item if len(names) < _MOST_NAMES}
            schema = _widened(schema, chunk, objects, sorted(set().union(*choices)))
        table.append((chunk.offset, len(chunk.data), len(chunk)))
    return {
        "compression": np.array(contents.compression),
        "chunks": np.array(table, np.int64).reshape(-1, 3),
        "schema": np.frombuffer(schema.serialize(), np.uint8),
        "names": np.array(list(names)),
    }


def _fits(chunk: Chunk, schema: pa.Schema) -> bool:
    with suppress(pa.ArrowException):
        return parse(chunk.text(), schema).num_rows == len(chunk)
    return False


def _objects(chunk: Chunk) -> list[dict[str, Any]]:
    objects = []
    for line, record in zip(chunk.lines, chunk.records().as_bytes(), strict=True):
        try:
            objects.append(item := json.loads(record))
            if not isinstance(item, dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError) as error:
            problem = f"line {line} is not one JSON object ({getattr(error, 'msg', error)})"
            raise ValueError(f"{problem}: {record.decode().strip()[:200]!r}") from None
    return objects


def _types(objects: Sequence[dict[str, Any]], names: Sequence[str]) -> pa.Schema:
    values = {name: [item[name] for item in objects if name in item] for name in names}
    return pa.schema({name: pa.infer_type(own) for name, own in values.items() if own})


def _widened(schema: pa.Schema, chunk: Chunk, objects: list[dict[str, Any]], names: Sequence[str]) -> pa.Schema:
    with suppress(pa.ArrowException, ValueError):
        if _fits(chunk, wider := widest([schema, _types(objects, names)])):
            return wider
    for line, item, record in zip(chunk.lines, objects, chunk.records().as_bytes(), strict=True):
        try:
            parse(record, schema := widest([schema, _types([item], names)]))
        except (pa.ArrowException, ValueError) as error:
            raise ValueError(f"line {line} does not fit the types of the lines before it: {error}") from None
    return schema
