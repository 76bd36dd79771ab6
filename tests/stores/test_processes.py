"""Several processes on one database, and what a death or a stop does to them."""

import asyncio
import os
import signal

import pytest

from handspan.stores import get_store
from handspan.types.errors import ConversationBusy
from tests.support.journals import ids, put, refunder

if not hasattr(os, "fork"):
    pytest.skip("these tests fork", allow_module_level=True)

from benchmarks.crashes import approve_together, audit, fork, join, kill_runs

CLEAN = {"ran twice": 0, "results lost": 0, "turns repeated": 0}


def test_killed_runs_repeat_no_call_and_lose_no_result(url, tmp_path):
    assert kill_runs(url, tmp_path, wanted=40).items() >= CLEAN.items()


def test_16_processes_make_the_schema_and_approve_at_once(url, tmp_path):
    assert approve_together(url, tmp_path, rounds=2).items() >= (CLEAN | {"paid": 8, "unknown": 0}).items()


def test_the_audit_sees_faults():
    paid = [[0, "paid", "run", step, "receipt"] for step in (1, 2, 3, 4, 4)]
    result = [0, "result", "run", "done", [[step, "ok", "receipt"] for step in (1, 2, 3, 4)]]
    counts = audit([*paid, [0, "asked", "run", ["another receipt"]], result], ["run"])
    assert [counts[name] for name in CLEAN] == [1, 1, 1]


def test_a_stopped_process_keeps_its_run_and_a_dead_one_does_not(url, impatient, monkeypatch):
    async def stop():
        os.kill(os.getpid(), signal.SIGSTOP)

    holder = fork(lambda: refunder(url, [], before=stop).run("Go.", run_id="run", conversation="talk"))
    agent = refunder(url, paid := [])
    try:
        os.waitpid(holder.pid, os.WUNTRACED)
        for options in ({"run_id": "run"}, {"conversation": "talk"}):
            with pytest.raises(ConversationBusy):
                asyncio.run(agent.run("Go.", **options))
        assert asyncio.run(agent.run("Go.", conversation="other")).output == "done"
    finally:
        holder.kill()
    monkeypatch.setattr("handspan.types.store.BUSY_SECONDS", 15)
    assert asyncio.run(agent.resume("run")).output == "done" and paid == [5, 5]


def test_a_child_that_outlives_its_parent_does_not_keep_the_run(url):
    reading, writing = os.pipe()

    async def leave_a_child():
        if os.fork() == 0:
            os.close(writing)
            os.read(reading, 1)
        os._exit(0)

    try:
        os.waitpid(fork(lambda: refunder(url, [], before=leave_a_child).run("Go.", run_id="run")).pid, 0)
        assert asyncio.run(refunder(url, []).resume("run")).output == "done"
    finally:
        os.close(writing)
        os.close(reading)


def test_a_fork_in_a_run_uses_the_store_and_leaves_the_parent_its_hold(url, impatient):
    store = get_store(url)

    async def child():
        await put(store, "child")
        with pytest.raises(ConversationBusy):
            await refunder(url, []).resume("run")

    async def fork_now():
        join(fork(child))

    assert asyncio.run(refunder(url, [], before=fork_now).run("Go.", run_id="run")).output == "done"
    assert asyncio.run(ids(store)) == ["run", "child"]
