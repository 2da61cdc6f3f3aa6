"""A config as a mapping whose secrets are never shown or pickled."""

import copy
from collections.abc import Mapping
from typing import Any

from streampca.fs.secrets import MASK, SECRET_NAME

_WITH_SECRETS = ("storage_options", "cluster")


class PrivateConfig(dict[str, Any]):
    """Copies keep the secrets, since they stay in this process."""

    def __repr__(self) -> str:
        return repr(_censored(self, MASK))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (_censored(self, None),)

    def __copy__(self) -> PrivateConfig:
        return PrivateConfig(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> PrivateConfig:
        return PrivateConfig(copy.deepcopy(dict(self), memo))


def protected(config: Any) -> Any:
    """Anything but a mapping with secrets is returned as it is."""
    if config is None or isinstance(config, PrivateConfig) or not isinstance(config, Mapping):
        return config
    return PrivateConfig(config) if _censored(config, None) != dict(config) else config


def _censored(config: Mapping[str, Any], mask: str | None) -> dict[str, Any]:
    """With no `mask`, a secret is left out."""

    def within(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        secrets = {
            name for name, each in value.items() if SECRET_NAME.search(str(name)) and each not in (None, True, False)
        }
        return {
            name: mask if name in secrets else within(each)
            for name, each in value.items()
            if mask or name not in secrets
        }

    return {name: within(value) if name in _WITH_SECRETS else value for name, value in config.items()}
