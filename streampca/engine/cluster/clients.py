"""The three ways to a Dask client: the caller's own, a scheduler's address, and a cluster started for the run."""

import inspect
import logging
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import Any

lazy from distributed import Client, LocalCluster, Security, SpecCluster

from streampca.errors import ResourceError, SettingsError, one_line
from streampca.fs.secrets import hidden

Connect = Callable[[float], AbstractContextManager[Any]]  # from the seconds to wait for a scheduler, to a client

# Left alone, a LocalCluster serves HTTP on every interface.
LOCAL_DEFAULTS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


def active_client() -> Any:
    """The caller's current `distributed.Client`, or None. Whoever has one has imported the package."""
    if "distributed" not in sys.modules:
        return None
    try:
        client = sys.modules["distributed"].Client.current()
    except ValueError:
        return None
    return None if client.asynchronous else client


def borrowed(client: Any) -> Connect:
    return lambda timeout: nullcontext(client)


def at_address(address: str, tls: Mapping[str, str]) -> Connect:
    """`tls` has any of ca_file, cert and key. Dask's own settings give the rest."""
    return partial(_connected, address, tls)


def started(name: str, options: Mapping[str, Any], workers: int | None) -> Connect:
    """Checks the class and its options now, and starts it when it is needed."""
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = (
            "Install streampca with its `jobqueue` extra."
            if "jobqueue" in str(error)
            else "Check its name and that its package is installed."
        )
        raise SettingsError(f"The cluster class {name} cannot be imported ({error}). {remedy}") from error
    if not inspect.isclass(kind) or not all(hasattr(kind, method) for method in ("scale", "__exit__")):
        raise SettingsError(f"{name} is not a Dask cluster class, such as distributed.LocalCluster.")
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise SettingsError(f"`cluster.options` do not suit {name}: {error}.") from None
    return partial(_started, kind, options, workers)


@contextmanager
def _connected(address: str, tls: Mapping[str, str], timeout: float) -> Iterator[Any]:
    files = {"tls_ca_file" if key == "ca_file" else f"tls_client_{key}": path for key, path in tls.items()}
    if absent := [path for path in files.values() if not os.path.isfile(path)]:
        raise SettingsError(f"The file {absent[0]}, named under `tls`, does not exist.")
    try:
        security = Security(**files, require_encryption=True) if files else None
        client = Client(address, timeout=timeout, security=security, set_as_default=False, name="streampca")
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        is_secure = address.startswith("tls") or tls
        remedy = (
            "the address starts with tls://, and that `tls` names its certificates" if is_secure else "it is running"
        )
        raise ResourceError(
            f"Could not connect to a Dask scheduler at {address}: {one_line(error)}. Check that {remedy}."
        ) from error
    with client:
        yield client


@contextmanager
def _started(kind: Any, options: Mapping[str, Any], workers: int | None, timeout: float) -> Iterator[Any]:
    if issubclass(kind, LocalCluster):
        own_network = {"host"} if "interface" in options else set()
        defaults = {key: value for key, value in LOCAL_DEFAULTS.items() if key not in own_network}
        options = defaults | ({} if options.get("security") else {"protocol": "tcp://"}) | dict(options)
        options |= {"n_workers": workers} if workers else {}
    with ExitStack() as stack:
        try:
            stack.enter_context(redirect_stdout(sys.stderr))  # some classes print, and stdout is for the result
            stack.callback(_close, cluster := kind(**options))
            # Most classes start with no workers, and would wait for ever.
            if workers or not (options.get("n_workers") or getattr(cluster, "worker_spec", None)):
                _scale(cluster, workers or 1)
            client = stack.enter_context(Client(cluster, timeout=timeout, set_as_default=False, name="streampca"))
        except Exception as error:
            cause = one_line(hidden(f"{type(error).__name__}: {error}", options))  # a secret may have several lines
            raise ResourceError(f"Could not start {kind.__name__} ({cause}). Check `cluster.options`.") from None
        yield client


def _scale(cluster: Any, workers: int) -> None:
    """Where the class allows it, waits until the jobs are submitted, so that a refusal ends the run at once."""

    async def submit() -> None:
        cluster.scale(workers)
        await cluster

    if isinstance(cluster, SpecCluster):
        cluster.sync(submit)
    else:
        cluster.scale(workers)


def _close(cluster: Any) -> None:
    """A failure here must not hide how the run itself ended."""
    try:
        cluster.__exit__(None, None, None)
    except Exception as error:
        name, cause = type(cluster).__name__, type(error).__name__
        print(f"{name} did not close cleanly ({cause}). Check that none of its workers is left.", file=sys.stderr)
