"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

from handspan.types.errors import ConfigError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs handspan's extra {extra!r}, as {error.name} is not installed. "
            f"In the handspan folder, run: pip install '.[{extra}]'"
        ) from error
