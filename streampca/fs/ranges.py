"""A remote file that fetches exactly the bytes asked for: no read-ahead, and no request to open it."""

import errno
from bisect import bisect_right
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

MOST_REQUEST_BYTES = 8 * 2**20  # neighbouring ranges are joined up to this size
CONCURRENT_RANGES = 8


class Ranges:
    closed = False

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self.fetch, self.size, self.position = fetch, size, 0
        self.starts: list[int] = []
        self.held: list[bytes] = []

    def __enter__(self) -> Ranges:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.closed, self.starts, self.held = True, [], []

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetches these (start, end) ranges at once, and holds them in place of the last."""
        joined: list[tuple[int, int]] = []
        for start, end in sorted(ranges):
            if joined and joined[-1][1] == start and end - joined[-1][0] <= MOST_REQUEST_BYTES:
                start = joined.pop()[0]
            if 0 <= start < end <= self.size:
                joined.append((start, end))
        self.starts, self.held = [], []
        with ThreadPoolExecutor(CONCURRENT_RANGES) as pool:
            self.held = list(pool.map(lambda span: self._fetch(*span), joined))
        self.starts = [start for start, _ in joined]

    def read_buffer(self, length: int = -1) -> memoryview:
        """PyArrow prefers this to `read`, and makes no copy."""
        start = self.position
        self.position = end = self.size if length < 0 else min(self.size, start + length)
        index = bisect_right(self.starts, start) - 1
        if index >= 0 and end - (first := self.starts[index]) <= len(self.held[index]):
            return memoryview(self.held[index])[start - first : end - first]
        return memoryview(self._fetch(start, end) if end > start else b"")

    def read(self, length: int = -1) -> bytes:
        return bytes(self.read_buffer(length))

    def _fetch(self, start: int, end: int) -> bytes:
        content = self.fetch(start, end)
        if len(content) != end - start:
            raise OSError(errno.EIO, f"its server sent {len(content):,} bytes where {end - start:,} were asked for")
        return content
