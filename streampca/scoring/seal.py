"""Score files are passed on, so what they record of their input's place can be read only with the store.

This is the synthetic-IV construction: an HMAC of the text both authenticates it and seeds the stream that hides it.
Equal texts give equal results, which lets one call take over the files of another.
"""

import base64
import hashlib
import hmac

TAG_BYTES = 16


def sealed(text: str, key: bytes) -> str:
    tag = _tag(content := text.encode(), key)
    return base64.b64encode(tag + _masked(content, key, tag)).decode()


def unsealed(seal: str, key: bytes) -> str | None:
    """None if it was sealed with another key."""
    whole = base64.b64decode(seal)
    content = _masked(whole[TAG_BYTES:], key, tag := whole[:TAG_BYTES])
    return content.decode() if hmac.compare_digest(tag, _tag(content, key)) else None


def _tag(content: bytes, key: bytes) -> bytes:
    return hmac.digest(key, content, "sha256")[:TAG_BYTES]


def _masked(content: bytes, key: bytes, tag: bytes) -> bytes:
    stream = hashlib.shake_256(key + tag).digest(len(content))
    return bytes(a ^ b for a, b in zip(content, stream, strict=True))
