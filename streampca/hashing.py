"""Names that are made from content."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """Of anything that JSON can hold. Stores keep these, so it must never change."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
