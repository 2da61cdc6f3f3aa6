"""The figures as JSON for the page's script, with each array held once however many figures use it."""

import base64
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray


def encode(document: dict[str, Any]) -> str:
    """Safe inside a <script> element. An array becomes {"array": its place in "arrays"}."""
    arrays: list[Any] = []
    places: dict[object, int] = {}

    def pooled(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        key = tuple(value) if value.dtype == object else (value.dtype, value.shape, value.tobytes())
        if key not in places:
            places[key] = len(arrays)
            arrays.append(value.tolist() if value.dtype == object else _packed(value))
        return {"array": places[key]}

    compact: dict[str, Any] = {"ensure_ascii": False, "allow_nan": False, "separators": (",", ":")}
    body = json.dumps(document, default=pooled, **compact)
    return f'{{"arrays":{json.dumps(arrays, **compact)},"document":{body}}}'.replace("<", "\\u003c")


def _packed(array: NDArray[Any]) -> dict[str, Any]:
    """As origin + unit × a byte or a float32."""
    known = array[np.isfinite(array)]
    origin, unit = (0, 1) if array.dtype == np.uint8 or _suits_single(known) else (known.min(), np.ptp(known) or 1)
    type = "u1" if array.dtype == np.uint8 else "f4"
    content = base64.b64encode(((array - origin) / unit).astype(f"<{type}").tobytes()).decode()
    return {"type": type, "shape": array.shape, "origin": float(origin), "unit": float(unit), "bytes": content}


def _suits_single(known: NDArray[Any]) -> bool:
    """Not if the values differ only in digits that float32 lacks, or are out of its range."""
    size = np.abs(known).max(initial=0)
    return not size or bool(1e-30 < size < 1e30 and np.ptp(known) > 1e-3 * size)
