"""Ready-made tools. Each name but `compact` is a function that returns one."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handspan.toolbox._calculator import calculator
    from handspan.toolbox._clock import clock
    from handspan.toolbox._compact import compact
    from handspan.toolbox._stock_price import stock_price
    from handspan.toolbox._weather import weather
    from handspan.toolbox._web_search import web_search
    from handspan.toolbox._wikipedia import wikipedia

__all__ = ["calculator", "clock", "compact", "stock_price", "weather", "web_search", "wikipedia"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._{name}"), name)


def __dir__() -> list[str]:
    return __all__
