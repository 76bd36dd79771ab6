import asyncio
import traceback

import pytest

from handspan.stores import get_store, sql
from handspan.stores.postgres import PostgresStore
from handspan.types.errors import StoreError
from handspan.types.store import RunKey
from tests.support.journals import ids, put, refunder
from tests.support.services import PASSWORD, free_port, new_schema

psycopg = pytest.importorskip("psycopg")


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def cut_connections(url):
    execute(
        url,
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        "WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()",
    )


async def test_a_run_and_a_list_go_on_over_a_new_connection(postgres_url):
    async def cut():
        await ids(get_store(postgres_url))
        cut_connections(postgres_url)

    result = await refunder(postgres_url, paid := [], before=cut).run("Go.", conversation="talk")
    assert paid == [5] and await ids(get_store(postgres_url), status="completed") == [result.run_id]


@pytest.mark.parametrize("successor", ["holds it", "finished it", "began the next turn"])
async def test_a_worker_thought_dead_cannot_write(postgres_url, successor):
    other, paid, held = PostgresStore(postgres_url), [], []

    async def be_taken_over():
        cut_connections(postgres_url)
        if successor == "holds it":
            held.append(await other.open(RunKey(None, "run")))
        else:
            await refunder(other, []).run(
                "Go.", conversation="talk", run_id="run" if "it" in successor else None
            )

    with pytest.raises(StoreError, match="took it over"):
        await refunder(postgres_url, paid, before=be_taken_over).run("Go.", conversation="talk", run_id="run")
    assert paid == []
    for journal in held:
        await journal.close()


async def test_a_turn_that_begins_during_a_delete_goes_too(postgres_url, monkeypatch):
    def let_a_turn_in(connection, chosen):
        monkeypatch.undo()
        asyncio.run(put(store, "second", "ann", "talk"))
        return sql._delete(connection, chosen)

    await put(store := get_store(postgres_url), "first", "ann", "talk")
    monkeypatch.setattr(sql, "_delete", let_a_turn_in)
    assert await store.delete(user="ann") == 2 and await ids(store) == []


async def test_the_server_watches_for_a_silent_machine(postgres_url):
    names = ("tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_keepalives_count")
    idle, interval, count = [
        int((await get_store(postgres_url)._query(f"SHOW {name}"))[0][0]) for name in names
    ]
    assert 0 < idle + interval * count < 15


async def test_a_server_that_takes_no_writes_starts_none(postgres_url):
    await put(get_store(postgres_url), "run", status="running", agent="refunds")
    read_only = postgres_url + "%20-cdefault_transaction_read_only%3Don"
    with pytest.raises(StoreError, match="read-only"):
        await refunder(read_only, paid := []).resume("run")
    assert paid == [] and await ids(get_store(read_only)) == ["run"]


async def test_stores_in_two_schemas_do_not_wait_for_each_other(postgres_url, impatient):
    journal = await get_store(postgres_url).open(RunKey(None, "run"))
    await put(other := get_store(new_schema(postgres_url.partition("?")[0])), "run")
    await journal.close()
    assert await ids(other) == ["run"] and await ids(get_store(postgres_url)) == []


async def test_errors_name_the_cause_and_never_the_password(postgres_url):
    closed = f"127.0.0.1:{free_port()}"
    for url, cause in [
        (postgres_url.replace(PASSWORD, "hunter2"), "password authentication failed"),
        (postgres_url.replace("/postgres?", "/nothing?"), "does not exist"),
        (f"postgres://ann:hunter2@{closed}/db", "refused"),
        (f"postgresql+psycopg://{closed}/db?password=hunter2", "refused"),
        (f"postgresql://ann:x@hunter2@{closed}/db", "not valid"),
        (f"postgresql://ann:hunter2/x@{closed}/db", "not valid"),
        (f"postgresql://ann:hunter2%zz@{closed}/db", "not valid"),
    ]:
        with pytest.raises(StoreError, match=cause) as failure:
            await refunder(url, []).run("Go.")
        told = "".join(traceback.format_exception(failure.value)) + repr(get_store(url))
        assert "hunter2" not in told and PASSWORD not in told
