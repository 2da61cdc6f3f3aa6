"""Keeps libraries from doing work at import that a command has no use for, and that outlasts a small fit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

is_allowed = False  # only in a process of our own: a library that missed a companion does not look again


class _Hider:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: object) -> None:
        if name.partition(".")[0] in self.packages:
            raise ImportError(name)


@contextmanager
def hiding(*packages: str) -> Iterator[None]:
    sys.meta_path.insert(0, hider := _Hider(packages if is_allowed else ()))
    try:
        yield
    finally:
        sys.meta_path.remove(hider)


def load_dask_arrays() -> None:
    """Without SciPy's FFTs and notebook displays, and without copying NumPy's docstrings into its own."""
    if not is_allowed or "dask.array" in sys.modules:
        return
    with hiding("scipy", "jinja2"):
        import dask.utils

        documented, dask.utils.derived_from = dask.utils.derived_from, lambda *_, **__: lambda function: function
        try:
            import dask.array
        finally:
            dask.utils.derived_from = documented
