"""What each back end's failures mean, as a disk's error numbers."""

import errno
from collections.abc import Iterator

_KINDS = {FileNotFoundError: errno.ENOENT, FileExistsError: errno.EEXIST, PermissionError: errno.EACCES}
_STATUSES = {401: errno.EACCES, 403: errno.EACCES, 507: errno.ENOSPC}
_STATUS_NAMES = ("status_code", "code", "status")  # in Azure's errors, Google's, and aiohttp's
# s3fs passes these on only in the words of its error's cause. The last two are MinIO's and Ceph's.
_S3_CODES = {"PreconditionFailed": errno.EEXIST, "StorageFull": errno.ENOSPC, "QuotaExceeded": errno.EDQUOT}


def number_of(error: BaseException) -> int:
    """EIO, which is retried, unless the error is known to last."""
    return next(_numbers(error), errno.EIO)


def _numbers(error: BaseException) -> Iterator[int]:
    yield from (number for kind, number in _KINDS.items() if isinstance(error, kind))
    is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")  # all that gcsfs tells of a 403
    if is_forbidden or "Credential" in type(error).__name__:
        yield errno.EACCES
    statuses = [getattr(error, name, None) for name in _STATUS_NAMES]
    yield from (number for status, number in _STATUSES.items() if status in statuses)
    if cause := error.__cause__:
        yield from (number for code, number in _S3_CODES.items() if f"{code})" in str(cause))
        # adlfs wraps a failed upload. But a missing file among the causes may be any file, such as a certificate.
        yield from (number for number in _numbers(cause) if number in _STATUSES.values())
