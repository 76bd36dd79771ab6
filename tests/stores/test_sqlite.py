import asyncio
import contextlib
import json
import os
import random
import shutil
import sqlite3
import stat
import subprocess
import threading
import time
from pathlib import Path

import pytest

from handspan.stores import connection, get_store, sql
from handspan.stores.sqlite import SqliteStore
from handspan.types.errors import ConfigError, ConversationBusy, StoreError
from handspan.types.store import RunKey
from tests.support.journals import ids, put, refunder


@pytest.fixture
def path(sqlite_url):
    return Path(get_store(sqlite_url).path)


def outside(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def test_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = get_store("sqlite:///data/runs.db")
    for same in (
        f"sqlite:///{tmp_path}/data/runs.db",
        " SQLite+aiosqlite:///./data/runs.db\n",
        Path("data/runs.db"),
    ):
        assert get_store(same) is store
    assert get_store("sqlite:///:memory:") is get_store() and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url", ["", "runs.db", "sqlite://runs.db", "sqlite:///", "mysql://ann:hunter2@db/x", 5]
)
def test_other_urls_are_refused_unquoted(url):
    with pytest.raises(ConfigError, match="sqlite:///relative") as refusal:
        get_store(url)
    assert "hunter2" not in str(refusal.value)


def test_options_do_not_become_part_of_the_file_name():
    with pytest.raises(ConfigError, match="no options"):
        get_store("sqlite:///runs.db?timeout=5")


async def test_files_and_folders_are_private(tmp_path):
    await put(get_store(tmp_path / "a b" / "c#?" / "runs.db"), "run")
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in tmp_path.rglob("*")}
    files = {f"runs.db{end}": 0o600 for end in ("", "-wal", "-shm", "-locks")}
    assert modes == {"a b": 0o700, "c#?": 0o700} | files


async def test_two_names_for_one_file_share_its_locks(path, impatient):
    journal = await get_store(path).open(RunKey(None, "run"))
    (link := path.with_name("link.db")).symlink_to(path)
    with pytest.raises(ConversationBusy):
        await get_store(link).open(RunKey(None, "run"))
    await journal.close()


async def test_a_driver_whose_lock_is_lost_cannot_write_over_its_successor(path):
    async def be_taken_over():
        os.remove(f"{path}-locks")
        await refunder(SqliteStore(str(path)), paid).resume("run")

    paid = []
    with pytest.raises(StoreError, match="took it over"):
        await refunder(path, paid, before=be_taken_over).run("Go.", run_id="run")
    assert paid == [5] and (await get_store(path).run("run")).info.status == "completed"


async def test_a_delete_leaves_no_bytes(path):
    store, chance = get_store(path), random.Random(0)
    users = [f"user-{chance.randbytes(8).hex()}" for _ in range(40)]
    await asyncio.gather(  # enough for rows to move between pages, which leaves copies
        *(
            put(
                store, f"{user}-{number}", user, f"{user}-{number}", text=f"{user} " * chance.randrange(1, 20)
            )
            for number, user in enumerate(chance.choices(users, k=1500))
        )
    )

    def on_disk(text):  # reading the file in this process would free SQLite's locks on it
        return subprocess.run(["grep", "-rq", text, path.parent]).returncode == 0

    for user in users[:15]:
        assert on_disk(user) and await store.delete(user=user) and not on_disk(user)


async def test_a_delete_says_so_if_a_reader_keeps_the_bytes(path, monkeypatch):
    monkeypatch.setattr(connection, "LOCKED_SECONDS", 0.05)
    await put(store := get_store(path), "run")
    with outside(path) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM handspan_runs").fetchall()
        with pytest.raises(StoreError, match="Delete again"):
            await store.delete(user=None)
    assert await store.delete(user=None) == 0


async def test_a_locked_file_starts_no_write(path, monkeypatch):
    async def lock():
        other.execute("BEGIN IMMEDIATE")

    monkeypatch.setattr(connection, "LOCKED_SECONDS", 0.05)
    paid = []
    with outside(path) as other:
        for attempt in (
            refunder(path, paid, before=lock).run("Go.", run_id="run"),
            get_store(path).delete(user=None),
        ):
            with pytest.raises(StoreError, match="keeps it locked"):
                await attempt
    assert paid == []
    assert (await refunder(path, paid).resume("run")).output == "done" and paid == [5]


async def test_a_run_waits_for_a_long_delete(path, monkeypatch):
    def slowly(*arguments):
        deleting.set()
        time.sleep(0.2)
        return delete(*arguments)

    delete, deleting = sql._delete, threading.Event()
    monkeypatch.setattr(sql, "_delete", slowly)
    monkeypatch.setattr(connection, "LOCKED_SECONDS", 0.1)
    await put(store := get_store(path), "old", "ann")
    deletion = asyncio.create_task(store.delete(user="ann"))
    await asyncio.to_thread(deleting.wait)
    await put(store, "new")
    assert await deletion == 1 and await ids(store) == ["new"]


async def test_a_full_disk_starts_no_write(path):
    resource = pytest.importorskip("resource")
    limits, paid = resource.getrlimit(resource.RLIMIT_FSIZE), []

    async def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(f"{path}-wal"), limits[1]))

    try:
        with pytest.raises(StoreError, match="disk"):
            await refunder(path, paid, before=fill).run("Go.", run_id="run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert paid == []
    assert (await refunder(path, paid).resume("run")).output == "done" and paid == [5]


async def test_a_removed_file_is_not_written_to(path):
    async def remove():
        for each in path.parent.iterdir():
            each.unlink()

    paid = []
    with pytest.raises(StoreError, match="deleted"):
        await refunder(path, paid, before=remove).run("Go.")
    await put(get_store(path), "new")
    assert paid == [] and await ids(SqliteStore(str(path))) == ["new"]


async def test_what_is_no_database_is_named_and_left_alone(path):
    path.write_text("Dear diary, " * 100)
    for wrong, cause in (
        (path, "not a database"),
        (path.parent, "Check the path"),
        (path / "x", "Check the path"),
    ):
        with pytest.raises(StoreError, match=cause):
            await refunder(wrong, []).run("Go.")
    assert path.read_text() == "Dear diary, " * 100 and list(path.parent.iterdir()) == [path]


async def test_the_first_format_opens_and_goes_on(path):
    """Later releases must pass this with the same two files."""
    fixture = Path(__file__).with_name("format-1.db")
    shutil.copy(fixture, path)
    store = get_store(path)
    expected = json.loads(fixture.with_suffix(".json").read_text())
    for run in expected:
        stored = await store.run(run["run_id"], user="ann")
        assert (stored.info.status, [type(each).__name__ for each in stored.entries]) == (
            run["status"],
            run["entries"],
        )
    assert len(await store.runs()) == len([run for run in expected if "/" not in run["run_id"]])
    agent = refunder(store, paid := [], approval=True)
    (waiting,) = await store.pending()
    assert (await agent.resume("paused", user="ann", approve=[waiting.call.id])).output == "done"
    assert [each.status for each in (await agent.resume("crashed", user="ann")).tool_calls] == ["unknown"]
    assert (await agent.run("More.", user="ann", conversation="talk")).messages[0]["content"] == "Refund me."
    assert paid == [5]
