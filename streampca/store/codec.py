"""The store's files as bytes and back. Each carries a checksum, and none holds code."""

import io
import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import reduce
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca import columnar
from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.errors import StoreError, one_line
from streampca.fs.storage import Storage
from streampca.fs.system import explained

HEADER_KEY = b"streampca"
GROUP_VALUES = 2**20
DAMAGE = (ValueError, KeyError, TypeError, OSError, pa.ArrowException)  # what decoding a damaged file raises


def encode_json(document: dict[str, Any]) -> bytes:
    return json.dumps({**document, "checksum": _checksum(document)}).encode() + b"\n"


def decode_json(content: bytes) -> dict[str, Any]:
    document = dict(json.loads(content))
    if document.pop("checksum") != _checksum(document):
        raise ValueError("its checksum does not match")
    return document


def _checksum(document: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(document, sort_keys=True).encode())


def encode_table(table: pa.Table, **options: Any) -> bytes:
    sink = io.BytesIO()
    pq.write_table(table, sink, write_page_checksum=True, **options)
    return sink.getvalue()


def decode_table(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)


def encode_model(model: Model) -> bytes:
    sink, (header, arrays) = io.BytesIO(), flattened(field_values(model))
    write_arrays(header, arrays, sink)
    return sink.getvalue()


def decode_model(content: bytes) -> Model:
    header, flat = read_arrays(content)
    return Model(**next(unflattened([header], flat)))


def field_values(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def flattened(values: dict[str, Any]) -> tuple[dict[str, Any], list[Array]]:
    """A header with the arrays' shapes and all the other values; and the arrays, each as one dimension."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    shapes = [[name, list(array.shape)] for name, array in arrays.items()]
    others = {name: value for name, value in values.items() if name not in arrays}
    return {"shapes": shapes, "values": others}, [array.ravel() for array in arrays.values()]


def unflattened(headers: Iterable[dict[str, Any]], flat: Array) -> Iterator[dict[str, Any]]:
    start = 0
    for header in headers:
        values = dict(header["values"])
        for name, shape in header["shapes"]:
            values[name] = flat[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        yield values


def write_arrays(header: dict[str, Any], arrays: Sequence[Array], sink: BinaryIO) -> None:
    """The arrays end to end in one column, and the header in the metadata."""
    header = header | {"crc32": reduce(lambda checksum, array: zlib.crc32(array.data, checksum), arrays, 0)}
    column = pa.chunked_array([columnar.from_numpy(array) for array in arrays], pa.float64())
    table = pa.table({"value": column}, metadata={HEADER_KEY: encode_json(header)})
    pq.write_table(table, sink, GROUP_VALUES, use_dictionary=False, compression="none", write_statistics=False)


def read_arrays(content: bytes) -> tuple[dict[str, Any], Array]:
    file = pq.ParquetFile(pa.BufferReader(content))
    header = decode_json(file.schema_arrow.metadata[HEADER_KEY])
    flat, filled, checksum = np.empty(file.metadata.num_rows), 0, 0
    for group in range(file.num_row_groups):
        part = columnar.to_numpy(file.read_row_group(group, use_threads=False)["value"])
        flat[filled : filled + len(part)] = part
        filled += len(part)
        checksum = zlib.crc32(part.data, checksum)
    if filled != len(flat) or checksum != header["crc32"]:
        raise ValueError("its checksum does not match")
    return header, flat


def read_file[T](path: str, storage: Storage, decode: Callable[[bytes], T], remedy: str) -> T:
    with explained(StoreError, f"read {path}"):
        try:
            content = storage.at(path).read(path)
        except FileNotFoundError as error:
            raise StoreError(f"The store has lost {path}. {remedy}") from error
    try:
        return decode(content)
    except DAMAGE as error:
        raise StoreError(f"{path} is damaged ({one_line(error)}). {remedy}") from error
