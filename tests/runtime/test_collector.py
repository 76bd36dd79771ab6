import gc

import pytest

from handspan.runtime.collector import LARGE, parse_in_one_go


def test_the_collector_waits_only_for_a_large_value():
    assert parse_in_one_go(lambda _: gc.isenabled(), "small") is True
    assert parse_in_one_go(lambda _: gc.isenabled(), "x" * LARGE) is False
    assert gc.isenabled()


def test_it_is_left_as_it_was_found():
    with pytest.raises(ValueError, match="float"):
        parse_in_one_go(float, "x" * LARGE)
    assert gc.isenabled()
    gc.disable()
    try:
        assert parse_in_one_go(len, "x" * LARGE) == LARGE and not gc.isenabled()
    finally:
        gc.enable()
