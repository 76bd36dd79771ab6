"""Against a real Temporal server and a real Postgres."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

pytest.importorskip("temporalio")

from temporalio import activity

from handspan import Agent, Context, tool
from handspan.cli import main
from handspan.events import ApprovalNeeded, RunFinished, TextDelta, ToolFinished
from handspan.temporal import connect, make_worker, workflow
from handspan.testing import ScriptedModel, call
from handspan.types.errors import (
    Blocked,
    ConfigError,
    ConversationBusy,
    DecisionRefused,
    ModelError,
    RunNotFound,
)
from handspan.types.middleware import Middleware
from handspan.types.store import RunKey
from tests.support.journals import refunder
from tests.support.services import free_port, postgres_url, temporal_address  # noqa: F401

ROOT = Path(__file__).parents[2]


@pytest.fixture
def serve(postgres_url, temporal_address):  # noqa: F811
    @contextlib.asynccontextmanager
    async def serve(agent, **options):
        agent = agent.replace(store=postgres_url)
        client = await connect(agent, temporal_address, task_queue=uuid.uuid4().hex)
        async with make_worker(client, **options):
            yield client

    return serve


async def history(client, run):
    events = (await client.temporal.get_workflow_handle(run.workflow_id).fetch_history()).events
    return b"".join(event.SerializeToString() for event in events)


async def test_a_run_is_started_followed_and_approved_with_nothing_private_in_temporal(serve):
    class Answer(BaseModel):
        text: str

    @tool(approver=lambda ctx, by: by == "private-boss")
    def refund(ctx: Context, order: str) -> str:
        """Pay money back."""
        return f"{order} for {ctx.deps}"

    model = ScriptedModel(["One moment.", call("refund", order="private-order")], {"text": "private-answer"})
    owner = {"user": "private-ann"}
    async with serve(Agent(model, tools=[refund], output=Answer), deps=lambda *key: "/".join(key)) as client:
        run = await client.start("private-prompt", conversation="private-talk", run_id="private-run", **owner)
        events = [event async for event in run]
        assert [type(event) for event in events] == [TextDelta, ApprovalNeeded, RunFinished]
        seen = await history(client, run)
        with pytest.raises(ConversationBusy, match="approver"):
            await (await client.start("Well?", conversation="private-talk", **owner)).result()
        with pytest.raises(DecisionRefused):
            await (await client.resume(run.run_id, approve=["call_1"], **owner)).result()
        approvals = [
            client.resume(run.run_id, by="private-boss", approve=["call_1"], **owner) for _ in range(3)
        ]
        for each in await asyncio.gather(*approvals):
            assert (await each.result()).output == Answer(text="private-answer")
        (finished,) = [
            event async for event in client.attach(run.run_id, **owner) if isinstance(event, ToolFinished)
        ]
        assert finished.call.result == "private-order for private-ann/private-talk"
        seen += await history(client, run)
        assert b"handspan.drive" in seen and b"private" not in seen
        assert "queued" not in await client.store.export("private-ann")
        with pytest.raises(RunNotFound):
            await client.attach(run.run_id, user="bob").result()


async def test_one_id_is_one_run_and_a_conversation_goes_on(serve):
    async with serve(refunder(None, paid := [])) as client:
        runs = await asyncio.gather(*(client.start("Go.", run_id="run", conversation="c") for _ in range(3)))
        assert [(await run.result()).output for run in runs] == ["done"] * 3 and paid == [5]
        result = await (await client.start("Again.", conversation="c")).result()
        assert len(result.messages) == 8
        assert len((await (await client.start("Mine.", history=result.messages)).result()).messages) == 12


async def test_failures_keep_their_kind_and_guards_see_the_prompt(serve):
    class Guard(Middleware):
        async def run(self, ctx, prompt, proceed):
            if prompt and "rude" in prompt.content:
                raise Blocked("Be nice.")
            return await proceed(prompt)

    model = ScriptedModel(ModelError("private-trouble"), "ok")
    async with serve(Agent(model, middleware=[Guard()])) as client:
        with pytest.raises(Blocked, match="Be nice"):
            await (await client.start("rude")).result()
        run = await client.start("Hello.")
        with pytest.raises(ModelError, match="private-trouble") as failure:
            await run.result()
        assert failure.value.result.status == "failed" and b"private" not in await history(client, run)
        assert (await (await client.resume(run.run_id)).result()).output == "ok"


async def test_a_cancel_stops_the_run(serve, monkeypatch):
    monkeypatch.setattr(workflow, "HEARTBEAT_SECONDS", 3.0)
    asked = asyncio.Event()

    async def hang():
        asked.set()
        await asyncio.Future()

    async with serve(refunder(None, [], before=hang)) as client:
        run = await client.start("Go.")
        await asked.wait()
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        await (await client.store.open(RunKey(None, run.run_id))).close()
        assert (await client.store.run(run.run_id)).info.status == "cancelled"


async def test_a_worker_that_misses_its_heartbeats_keeps_its_run(serve, monkeypatch):
    monkeypatch.setattr(workflow, "HEARTBEAT_SECONDS", 1.0)
    monkeypatch.setattr("temporalio.activity.heartbeat", lambda: attempts.add(activity.info().attempt))
    attempts = set()

    async def outlast_the_attempt():
        while len(attempts) < 2:
            await asyncio.sleep(0.05)
        monkeypatch.undo()

    agent = refunder(None, paid := [], before=outlast_the_attempt)
    async with serve(agent) as client:
        assert (await (await client.start("Go.")).result()).output == "done"
    assert paid == [5] and len(agent.model.requests) == 2


async def test_a_queued_request_is_exported_and_deleted_with_its_user(postgres_url, temporal_address):  # noqa: F811
    client = await connect(refunder(postgres_url, paid := []), temporal_address, task_queue=uuid.uuid4().hex)
    run = await client.start("Refund me.", user="ann")
    assert "Refund me." in json.dumps(await client.store.export("ann"))
    await client.store.delete(user="ann")
    async with make_worker(client):
        with pytest.raises(RunNotFound, match="deleted"):
            await run.result()
    assert paid == []


def test_the_manuals_worker_and_client(postgres_url, temporal_address, tmp_path):  # noqa: F811
    page = (ROOT / "docs/durability.md").read_text()
    for name, code in re.findall(r'```python title="(.+?)"\n(.*?)```', page, re.DOTALL):
        (tmp_path / name).write_text(code)
    place = {
        "cwd": tmp_path,
        "env": os.environ | {"DATABASE_URL": postgres_url, "TEMPORAL_ADDRESS": temporal_address},
    }
    stand_in = [sys.executable, ROOT / "tests/support/stand_in.py"]
    worker = subprocess.Popen([*stand_in, "handspan", "worker", "-a", "desk.py"], **place)
    try:
        assert subprocess.check_output([sys.executable, "client.py"], **place).splitlines()[-1] == b"ok"
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0
    finally:
        worker.kill()


def test_killed_workers_repeat_no_call(postgres_url, temporal_address, tmp_path):  # noqa: F811
    # In a new process, since one that has used Temporal cannot fork.
    script = (
        "import json, sys, handspan.temporal.workflow as workflow, benchmarks.crashes as crashes\n"
        "workflow.HEARTBEAT_SECONDS, crashes.AT_ONCE, crashes.PACE = 2.0, 4, 0.2\n"
        "print(json.dumps(crashes.kill_runs(*sys.argv[1:3], wanted=1, address=sys.argv[3])))"
    )
    command = [sys.executable, "-c", script, postgres_url, tmp_path, temporal_address]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    assert counts.items() >= {"ran twice": 0, "results lost": 0, "turns repeated": 0}.items()


async def test_a_memory_store_is_refused():
    with pytest.raises(ConfigError, match="share a store"):
        await connect(Agent(ScriptedModel()), f"127.0.0.1:{free_port()}")


def test_a_server_that_is_down_is_one_clear_error(tmp_path):
    options = [
        "-m",
        "openai:gpt-5",
        "--store",
        f"sqlite:///{tmp_path}/runs.db",
        "--address",
        f"127.0.0.1:{free_port()}",
    ]
    done = CliRunner().invoke(main, ["worker", *options])
    assert done.exit_code == 1 and "Temporal cannot be reached" in done.output
