"""The store's files as bytes and back. Each carries a checksum, and none holds code."""

import io
import json
import math
import zlib
from collections import Counter
from dataclasses import fields
from functools import reduce
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.factors import is_triangle
from streampca.core.model.model import Model
from streampca.core.summary.summary import Summary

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


def write_summary(summary: Summary, sink: BinaryIO) -> None:
    matrix = summary.matrix
    packed = matrix[_upper(len(matrix))] if summary.form == "gram" or is_triangle(matrix) else matrix
    _write(_values(summary) | {"matrix": packed, "gaps": summary.gaps.tolist(), "tally": dict(summary.tally)}, sink)


def decode_summary(content: bytes) -> Summary:
    values = _decode(content)
    if (packed := values["matrix"]).ndim == 1:
        upper = _upper(len(values["shift"]))
        matrix = values["matrix"] = np.zeros(upper.shape)
        matrix[upper] = packed
        if values["form"] == "gram":
            matrix.T[upper] = packed
    values.update(gaps=np.array(values["gaps"], np.intp), tally=Counter(values["tally"]))
    return Summary(**values)


def encode_model(model: Model) -> bytes:
    sink = io.BytesIO()
    _write(_values(model), sink)
    return sink.getvalue()


def decode_model(content: bytes) -> Model:
    return Model(**_decode(content))


def _upper(size: int) -> Any:
    return ~np.tri(size, k=-1, dtype=bool)


def _values(record: Summary | Model) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _write(values: dict[str, Any], sink: BinaryIO) -> None:
    """The arrays end to end in one column; their shapes and the other values in the metadata."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    flat = [array.ravel() for array in arrays.values()]
    header = {
        "shapes": [[name, list(array.shape)] for name, array in arrays.items()],
        "values": {name: value for name, value in values.items() if name not in arrays},
        "crc32": reduce(lambda checksum, part: zlib.crc32(part.data, checksum), flat, 0),
    }
    table = pa.table({"value": pa.chunked_array(flat, pa.float64())}, metadata={"streampca": encode_json(header)})
    pq.write_table(table, sink, GROUP_VALUES, use_dictionary=False, compression="none", write_statistics=False)


def _decode(content: bytes) -> dict[str, Any]:
    file = pq.ParquetFile(pa.BufferReader(content))
    header = decode_json(file.schema_arrow.metadata[b"streampca"])
    sizes = [math.prod(shape) for _, shape in header["shapes"]]
    flat, filled, checksum = np.empty(sum(sizes)), 0, 0
    for group in range(file.num_row_groups):
        part = file.read_row_group(group, use_threads=False)["value"].to_numpy()
        flat[filled : filled + len(part)] = part
        filled += len(part)
        checksum = zlib.crc32(part, checksum)
    if filled != len(flat) or checksum != header["crc32"]:
        raise ValueError("its checksum does not match")
    parts = zip(header["shapes"], np.split(flat, np.cumsum(sizes)[:-1]), strict=True)
    return header["values"] | {name: part.reshape(shape) for (name, shape), part in parts}
