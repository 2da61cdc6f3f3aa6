"""The BLAS's thread limit. A process has only one, so where passes overlap, the last to end restores it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _Blas:
    def __init__(self) -> None:
        self.lock, self.users, self.limits = threading.Lock(), 0, ExitStack()
        self.current: tuple[int, bool] | None = None

    @contextmanager
    def limited(self, threads: int, uses_lapack: bool = True) -> Iterator[None]:
        if uses_lapack:
            import scipy.linalg  # noqa: F401  its own BLAS must be loaded for the limit to reach it
        with self.lock:
            has_scipy = "scipy.linalg" in sys.modules
            if self.current != (threads, has_scipy):
                self.limits.enter_context(_libraries(has_scipy).limit(limits=threads, user_api="blas"))
                self.current = threads, has_scipy
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.close()
                    self.current = None


@cache
def _libraries(_has_scipy: bool) -> ThreadpoolController:
    """Finding them takes milliseconds, which a fit of many short passes would feel."""
    return ThreadpoolController()


BLAS = _Blas()
