"""Shortens long labels, since the report holds one for every sampled row and shows only its start."""

import hashlib

import pyarrow as pa
import pyarrow.compute as pc

MOST_BYTES = 256
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def shortened(array: pa.Array) -> pa.Array:
    """A long value ends in a hash of the whole, so that those which differ only near their ends stay apart."""
    if array.type not in _TEXTS or (pc.max(pc.binary_length(array)).as_py() or 0) <= MOST_BYTES:
        return array
    coded = array.cast(pa.large_binary()).dictionary_encode()
    values = pa.array([_short(value) for value in coded.dictionary.to_pylist()], pa.large_binary())
    return values.take(coded.indices).cast(array.type)


def _short(value: bytes) -> bytes:
    if len(value) <= MOST_BYTES:
        return value
    return f"{value[:MOST_BYTES].decode(errors='ignore')}… #{hashlib.sha256(value).hexdigest()[:12]}".encode()
