"""The store's files as bytes and back. Each carries a checksum, and none holds code."""

import io
import json
import zlib
from collections import Counter
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.model import Model
from streampca.core.summary import Summary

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


def encode_summary(summary: Summary) -> bytes:
    matrix = summary.matrix
    is_square = matrix.shape[0] == matrix.shape[1]
    is_triangle = is_square and (summary.form == "gram" or not np.tril(matrix, -1).any())
    packed = matrix[_upper(len(matrix))] if is_triangle else matrix
    return _encode(_values(summary) | {"matrix": packed, "gaps": summary.gaps.tolist(), "tally": dict(summary.tally)})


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
    return _encode(_values(model))


def decode_model(content: bytes) -> Model:
    return Model(**_decode(content))


def _upper(size: int) -> Any:
    return ~np.tri(size, k=-1, dtype=bool)


def _values(record: Summary | Model) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _encode(values: dict[str, Any]) -> bytes:
    """The arrays end to end in one column; their shapes and the other values in the metadata."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    flat = np.concatenate([array.ravel() for array in arrays.values()])
    header = {
        "shapes": [[name, list(array.shape)] for name, array in arrays.items()],
        "values": {name: value for name, value in values.items() if name not in arrays},
        "crc32": zlib.crc32(flat.data),
    }
    table = pa.table({"value": flat}, metadata={"streampca": encode_json(header)})
    return encode_table(table, use_dictionary=False, compression="none", write_statistics=False)


def _decode(content: bytes) -> dict[str, Any]:
    table = decode_table(content)
    header, flat = decode_json(table.schema.metadata[b"streampca"]), table["value"].to_numpy()
    if zlib.crc32(flat.data) != header["crc32"]:
        raise ValueError("its checksum does not match")
    values, start = header["values"], 0
    for name, shape in header["shapes"]:
        size = int(np.prod(shape))
        values[name], start = flat[start : start + size].reshape(shape), start + size
    return values
