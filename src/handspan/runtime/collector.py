"""Holds Python's cycle collector back while a large value is built, which would else take twice as long."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
LARGE = 20_000  # characters


def parse_in_one_go(parse: Callable[[Any], T], text: str | bytes) -> T:
    """Nothing that a parser builds is garbage yet, but the collector searches it again and again."""
    if len(text) < LARGE or not gc.isenabled():
        return parse(text)
    gc.disable()
    try:
        return parse(text)
    finally:
        gc.enable()
