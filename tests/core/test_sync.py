import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from handspan import Agent, ModelError, tool
from handspan.events import TextDelta
from handspan.testing import MemoryStore, ScriptedModel, call

PRELUDE = """
import asyncio, os, time
from handspan import Agent, tool
from handspan.testing import ScriptedModel, call
"""


def script(source, **options):
    command = [sys.executable, "-u", "-W", "error", "-c", PRELUDE + textwrap.dedent(source)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


async def test_blocking_calls_work_inside_a_running_loop_as_in_a_notebook():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    agent = Agent(
        ScriptedModel(call("peek"), "a b"), tools=[tool(lambda: variable.get(), name="peek", approval=True)]
    )
    paused = agent.run_sync("go")
    with agent.stream_resume_sync(paused.run_id, approve=["call_1"]) as run:
        assert [event.text for event in run if isinstance(event, TextDelta)] == ["a", " b"]
    assert run.result().tool_calls[0].result == "mine"


def test_threads_take_turns_in_one_conversation():
    agent = Agent(ScriptedModel(lambda request: str(len(request.messages)), repeat=True), store=MemoryStore())
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda _: int(agent.run_sync("go", conversation="c").output), range(40))
    assert sorted(outputs) == list(range(1, 80, 2))


def test_a_blocking_tool_may_run_another_agent_and_an_async_one_gets_an_error():
    inner = Agent(ScriptedModel("inner", repeat=True))

    def blocking():
        return inner.run_sync("go").output

    async def awaiting():
        return inner.run_sync("go").output

    model = ScriptedModel([call("blocking"), call("awaiting")], "ok")
    first, second = Agent(model, tools=[blocking, awaiting]).run_sync("go").tool_calls
    assert first.result == "inner" and "await the async form" in second.traceback


def test_a_blocking_stream_raises_and_cancels():
    with pytest.raises(ModelError), Agent(ScriptedModel(ModelError("down"))).stream_sync("go") as run:
        list(run)

    @tool(effect="read")
    async def wait():
        await asyncio.sleep(60)

    with Agent(ScriptedModel(call("wait")), tools=[wait]).stream_sync("go") as run:
        next(run)
    assert run.result().status == "cancelled"


def test_a_hung_tool_does_not_hold_up_exit():
    process = script("""
        hang = tool(lambda: time.sleep(600), name="hang", effect="read", timeout=0.05)
        print(Agent(ScriptedModel(call("hang"), "ok"), tools=[hang]).run_sync("go").tool_calls[0].status)
    """)
    assert process.communicate(timeout=60)[0] == "error\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_it_survives_fork():
    process = script("""
        import warnings; warnings.filterwarnings("ignore", ".*fork")
        agent = Agent(ScriptedModel(call("f"), "ok", call("f"), "ok"), tools=[tool(lambda: 1, name="f")])
        agent.run_sync("go")
        if os.fork():
            os.wait()
        print(agent.run_sync("go").tool_calls[0].status)
    """)
    assert process.communicate(timeout=60) == ("ok\nok\n", "")


@pytest.mark.parametrize("entry", ["agent.run_sync('go')", "asyncio.run(agent.run('go'))"])
def test_ctrl_c_cancels_the_run_and_the_write_ends_before_exit(entry):
    process = script(
        f"""
        async def pay():
            print("paying")
            await asyncio.to_thread(input)
            print("paid")
        agent = Agent(ScriptedModel(call("pay"), lambda request: print("asked again")), tools=[pay])
        try:
            {entry}
        except KeyboardInterrupt:
            pass
        """,
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "paying\n"
    process.send_signal(signal.SIGINT)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    assert process.communicate("\n", timeout=60) == ("paid\n", "")


def test_exiting_in_a_hook_reaches_the_caller_and_the_loop_lives_on():
    with pytest.raises(SystemExit):
        Agent(ScriptedModel(), instructions=lambda ctx: sys.exit(3)).run_sync("go")
    assert Agent(ScriptedModel("ok")).run_sync("go").output == "ok"
