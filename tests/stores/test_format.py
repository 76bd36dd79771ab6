import pytest

from handspan.stores import get_store
from handspan.types.errors import StoreError
from tests.support.journals import ids, put, refunder


async def test_a_newer_format_is_refused(url):
    await put(store := get_store(url), "run")
    await store._query("UPDATE handspan_format SET version = 2")
    store.close()
    with pytest.raises(StoreError, match=r"format 2.*Upgrade handspan"):
        await refunder(store, []).run("Go.")


async def test_a_damaged_run_is_an_error_and_can_be_deleted(url):
    await put(store := get_store(url), "run")
    await store._query("UPDATE handspan_entries SET entry = '{'")
    with pytest.raises(StoreError, match="damaged"):
        await refunder(store, []).resume("run")
    assert await store.delete(user=None, run_id="run") == 1 and await ids(store) == []
