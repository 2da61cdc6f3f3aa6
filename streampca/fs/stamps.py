"""What tells an object's content from its earlier content."""

import base64
from collections.abc import Mapping
from typing import Any

_TAGS = ("ETag", "etag", "generation", "Last-Modified")


def tag_of(info: Mapping[str, Any]) -> str:
    """It changes with the content, and on GCS and Azure with the metadata too."""
    return next((str(info[key]).strip('"') for key in _TAGS if info.get(key)), "")


def content_stamp_of(info: Mapping[str, Any]) -> str:
    """One that changes with the content alone, where GCS or Azure has one. An MD5 is written as in S3's ETags."""
    if md5 := info.get("md5Hash"):
        return base64.b64decode(md5).hex()
    if md5 := (info.get("content_settings") or {}).get("content_md5"):
        return bytes(md5).hex()
    return str(info.get("generation") or "")
