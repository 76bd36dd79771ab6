"""How far one run may go."""

import msgspec

from handspan.types.errors import ConfigError


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """After `steps` model turns the model must answer. A spent budget raises `LimitExceeded`."""

    steps: int = 25
    tool_seconds: float = 60.0
    result_chars: int = 20_000
    tokens: int | None = None
    cost: float | None = None  # US dollars
    seconds: float | None = None  # not counting time spent paused

    def __post_init__(self) -> None:
        for position, name in enumerate(self.__struct_fields__):
            value = getattr(self, name)
            unset = value is None and position > 2
            if not unset and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"The limit {name} must be a number above 0, not {value!r}.")
