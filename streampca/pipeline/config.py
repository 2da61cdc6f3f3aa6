"""A config says where to compute. It never changes a result, and is never stored."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from pydantic import Field, field_validator

from streampca.data.storage import Storage
from streampca.engine.runner import Progress, Runner
from streampca.pipeline.documents import typed
from streampca.pipeline.settings import Section
from streampca.pipeline.values import Bytes


class Config(Section):
    """A streampca config."""

    workers: int | None = Field(None, ge=1, description="Local threads; by default, every usable core.")
    memory: Bytes | None = Field(None, description="The peak for this process; by default, half of what it may use.")
    storage_options: dict[str, dict[str, Any]] = Field({}, repr=False, description="For fsspec, by protocol.")

    _typed = field_validator("storage_options", mode="before")(typed)


@contextmanager
def running(config: Config, progress: Progress | None = None) -> Iterator[Runner]:
    with closing(Runner(Storage(config.storage_options), config.workers, config.memory, progress)) as runner:
        yield runner
