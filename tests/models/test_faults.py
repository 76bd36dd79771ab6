"""One set of cases, run through a real Agent on all five wire formats, streamed and not."""

import asyncio
import json
import threading
import time
from email.utils import formatdate
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from handspan import Agent, Limits, RunError, Tool, tool
from handspan.events import TextDelta, TextReset
from handspan.models import exchange
from handspan.types.errors import ContextOverflow, IncompleteAnswer, ModelError
from handspan.types.messages import Media
from handspan.types.model import Settings
from tests.support.wire import FORMATS, Bytes, Fail, Hangup, Say, Use, WireServer, call
from tests.support.wire_replies import signature


class Case:
    def __init__(self, format, stream, server):
        self.format, self.stream, self.server = format, stream, server
        self.requests = server.requests
        self.ran = ran = []
        self.shown = ""

        def refund(amount: Annotated[int, Field(ge=1, le=100)] = 1) -> str:
            """Pay back."""
            ran.append(amount)
            return f"refunded {amount}"

        def ping() -> str:
            """Say nothing."""
            ran.append("ping")
            return ""

        self.tools = [refund, ping]

    async def run(self, *steps, prompt="Go.", history=None, model=None, **options):
        self.server.steps += steps
        agent = Agent(model or self.server.model(self.format), **{"tools": self.tools, **options})
        if not self.stream:
            result = await agent.run(prompt, history=history)
            self.shown = result.output
            return result
        async with agent.stream(prompt, history=history) as run:
            async for event in run:
                if isinstance(event, TextDelta | TextReset):
                    self.shown = self.shown + event.text if isinstance(event, TextDelta) else ""
            return await run.result()


@pytest.fixture(params=[f"{format}{mode}" for format in FORMATS for mode in ("", "+stream")])
def case(request):
    with WireServer() as server:
        yield Case(request.param.removesuffix("+stream"), "+" in request.param, server)


def statuses(result):
    return [each.status for each in result.tool_calls]


REFUND = Say(calls=[call("refund", amount=12)])


async def test_text_before_a_call_is_not_the_answer(case):
    result = await case.run(Say("Let me check.", [call("refund", amount=12)]), "Erledigt – 完了 🎉")
    assert (result.output, case.ran) == ("Erledigt – 完了 🎉", [12])
    assert case.requests[1].texts == ["Go.", "Let me check."]
    assert case.requests[1].results == ["refunded 12"]
    assert [each.stream for each in case.requests] == [case.stream] * 2
    assert case.server.connections == 1


async def test_usage_means_the_same_everywhere(case):
    usage = (await case.run(REFUND, "Done.")).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (200, 60, 40)
    assert usage.reasoning_tokens == (0 if case.format == "bedrock" else 10)  # Bedrock does not report them
    assert usage.cost > 0


@pytest.mark.parametrize("arguments", ['{"amount": 12', '{"amount": 12}', ""])
async def test_no_write_runs_from_a_turn_cut_at_the_output_limit(case, arguments):
    result = await case.run(Say(calls=[Use("refund", arguments)], stop="length"), "Sorry.")
    assert (case.ran, statuses(result)) == ([], ["invalid"])


@pytest.mark.parametrize("arguments", ["amount=12", "[12]", '{"amount": 1}{"amount": 2}', '{"amount": 12'])
async def test_broken_arguments_do_not_run_with_defaults(case, arguments):
    result = await case.run(Say(calls=[Use("refund", arguments)]), "Sorry.")
    assert (case.ran, statuses(result), result.output) == ([], ["invalid"], "Sorry.")
    assert "JSON" in case.requests[1].results[0]


async def test_empty_arguments_run_a_tool_without_parameters(case):
    await case.run(Say(calls=[Use("ping", "")]), "Done.")
    assert case.ran == ["ping"]


async def test_the_model_is_told_what_is_wrong(case):
    calls = [call("refund", amount="lots"), call("refund", amount=500), call("functions.no such"), Use("")]
    result = await case.run(Say(calls=calls), "Sorry.")
    kind, bound, unknown, _ = case.requests[1].results
    assert "integer" in kind and "100" in bound and "refund" in unknown
    assert (case.ran, result.status) == ([], "completed")


@pytest.mark.parametrize("id", ["", "same", "odd id/" * 12])
async def test_missing_repeated_and_odd_ids(case, id):
    twice = Say(calls=[Use("refund", {"amount": 1}, id), Use("refund", {"amount": 2}, id)])
    await case.run(twice, Say(calls=[Use("refund", {"amount": 3}, id)]), "Done.")
    assert case.ran == [1, 2, 3]
    assert [arguments["amount"] for *_, arguments in case.requests[2].calls] == [1, 2, 3]
    assert case.requests[2].results == ["refunded 1", "refunded 2", "refunded 3"]


@pytest.mark.parametrize("cut", ["end", "drop", "error"])
async def test_a_cut_reply_is_tried_again_and_none_of_it_counts(case, cut):
    result = await case.run(Say("The answer is", [call("refund", amount=5)], cut=cut), "It is 42.")
    assert (result.output, case.shown, case.ran) == ("It is 42.", "It is 42.", [])
    assert case.requests[0].raw == case.requests[1].raw


async def test_a_reply_that_is_always_cut_is_an_error(case):
    with pytest.raises(ModelError) as raised:
        await case.run(REFUND, *[Say("The answer is", cut="end")] * 4)
    assert statuses(raised.value.result) == ["ok"]


@pytest.mark.parametrize("stop", ["length", "filtered"])
async def test_an_unfinished_answer_is_never_completed(case, stop):
    with pytest.raises(IncompleteAnswer):
        await case.run(Say("The answer is", stop=stop))


async def test_a_spoiled_turn_runs_nothing_and_is_asked_for_again(case):
    if case.format == "openai":
        pytest.skip("Responses has no such ending")
    result = await case.run(Say("Let me", [call("refund", amount=5)], stop="again"), "Done.")
    assert (result.output, case.shown, case.ran) == ("Done.", "Done.", [])


async def test_reasoning_goes_back_unchanged_also_through_json(case):
    first = await case.run(Say("Hm.", [call("ping"), call("ping")], thinking="Think it över."), "Done.")
    await case.run("Again.", history=json.loads(json.dumps(first.messages)))
    for request in case.requests[1:]:
        assert request.raw.count(signature(case.format).encode()) == 1
        assert request.raw.count("Think it över.".encode()) == 1
        assert request.raw.index(b"Think it") < request.raw.index(b"Hm.") or case.format == "openai-chat"


async def test_a_conversation_moves_to_every_other_provider(case):
    thoughtful = Say("Hm.", [Use("refund", {"amount": 7}, "a:b.c"), call("ping")], thinking="Private.")
    history = (await case.run(thoughtful, Say("Done.", thinking="Private."))).messages
    for other in set(FORMATS) - {case.format}:
        await case.run("Yes.", prompt="Sure?", history=history, model=case.server.model(other))
        seen = case.requests[-1]
        assert (seen.format, seen.texts) == (other, ["Go.", "Hm.", "Done.", "Sure?"])
        assert seen.results[0] == "refunded 7" and b"Private." not in seen.raw


async def test_the_same_call_for_ever_ends_with_a_closing_answer(case):
    case.server.repeat = True
    result = await case.run(lambda seen: "Enough." if seen.tools_off else REFUND, limits=Limits(steps=3))
    assert (result.status, result.output, case.ran) == ("limited", "Enough.", [12] * 3)
    assert case.requests[-1].results == ["refunded 12"] * 3


async def test_an_odd_history_is_made_acceptable(case):
    calls = [{"id": "1", "name": "gone.tool", "arguments": {}, "problem": "broken"}]
    history = [
        {"role": "assistant", "content": "Hello!"},
        {"role": "user", "content": "One."},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": ""},
        {"role": "assistant", "content": "A."},
        {"role": "assistant", "content": " ", "calls": calls, "native": {"provider": "x", "data": 1}},
        {"role": "tool", "call_id": "1", "name": "gone.tool", "content": "", "status": "error"},
    ]
    for tools in (case.tools, []):
        assert (await case.run("Fine.", history=history, tools=tools)).output == "Fine."
        assert case.requests[-1].texts[-1] == "Go."


async def test_names_and_schemas_are_adapted_and_mapped_back(case):
    class Odd(Tool):
        name = "3d/issues.list " + "x" * 60
        description = ""
        schema = {
            "oneOf": [
                {"type": "object", "properties": {"ids[]": {"type": "array"}}, "required": ["ids[]"]},
                {"type": "object", "properties": {"$filter": {"type": "string"}}, "required": ["$filter"]},
            ]
        }

        async def execute(self, ctx, **arguments):
            case.ran.append(arguments)

    def use(seen):
        ((name, schema),) = seen.tools.items()
        ids, text = schema["properties"]
        return Say(calls=[Use(name, {ids: [1]}), Use(name, {ids: [1], text: "both"})])

    result = await case.run(use, "Done.", tools=[Odd()])
    assert (case.ran, statuses(result)) == ([{"ids[]": [1]}], ["ok", "invalid"])
    assert result.tool_calls[0].name == Odd.name
    _, name, arguments = case.requests[1].calls[0]
    assert arguments.keys() < case.requests[1].tools[name]["properties"].keys()


async def test_typed_output_with_tools(case):
    class Receipt(BaseModel):
        total: int = Field(ge=1)

    result = await case.run(REFUND, '{"total": 0}', '{"total": 12}', output=Receipt)
    assert result.output == Receipt(total=12)
    assert b"total" in case.requests[0].raw


async def test_files_in_prompts_and_results(case):
    image, pdf = (
        Media.from_bytes(b"image!", "image/png"),
        Media.from_bytes(b"%PDF-1", "application/pdf", "a.pdf"),
    )

    def scan() -> list:
        """Scan."""
        return [image, pdf]

    await case.run(
        Say(calls=[call("scan"), call("scan")]), "Seen.", prompt=["Look.", image, pdf], tools=[scan]
    )
    for file in (image, pdf):
        assert [seen.raw.count(file.data.encode()) for seen in case.requests] == [1, 3]


@pytest.mark.parametrize(
    "fault",
    [
        *map(Fail, (408, 409, 429, 500, 529)),
        Fail(400, headers={"x-should-retry": "true"}),
        Fail(503, headers={"retry-after": formatdate(0, usegmt=True)}),
        Fail(503, headers={"retry-after": "soon"}),
        Hangup(),
        Bytes(b"<html>Sign in</html>", "text/html"),
        Bytes(b""),
        Bytes(b"{}"),
        Bytes(b'{"choices": [], "candidates": []}'),
        Bytes(b"[" * 100_000),
        Bytes(b"data: \xff{\n\n", "text/event-stream"),
        Bytes(b"data: [DONE]\n\n", "text/event-stream"),
        Bytes(b"not frames at all", "application/vnd.amazon.eventstream"),
        Bytes(b"not gzip", headers={"Content-Encoding": "gzip"}),
    ],
    ids=lambda fault: repr(fault)[:50],
)
async def test_a_passing_fault_is_tried_again(case, fault):
    result = await case.run(REFUND, fault, "Done.")
    assert (result.output, case.ran) == ("Done.", [12])


@pytest.mark.parametrize(
    "fault",
    [
        *map(Fail, (400, 401, 404)),
        Fail(429, "insufficient_quota"),
        Fail(429, headers={"retry-after": "3600"}),
        Fail(500, headers={"x-should-retry": "false"}),
    ],
    ids=lambda fault: repr(fault)[:50],
)
async def test_a_lasting_fault_is_not(case, fault):
    with pytest.raises(ModelError, match=f"^{case.format}:.*HTTP {fault.status}: {fault.message}") as raised:
        await case.run(REFUND, fault)
    assert (raised.value.status, statuses(raised.value.result)) == (fault.status, ["ok"])


async def test_the_asked_wait_is_kept(case):
    began = time.monotonic()
    await case.run(Fail(429, headers={"retry-after-ms": "60", "retry-after": "3600"}), "Done.")
    assert time.monotonic() - began >= 0.06


@pytest.mark.parametrize("key", ["sk-0123456789abcdefghij", "hunter2"])
async def test_a_quoted_key_is_masked(case, key, caplog):
    caplog.set_level("DEBUG")
    model = case.server.model(case.format, api_key=key)
    with pytest.raises(ModelError, match="api_key") as raised:
        await case.run(Fail(500, f"No {key}!"), Fail(401, f"Incorrect key: {key}."), model=model)
    assert key in str(case.requests[0].headers)
    assert key not in f"{raised.value} {raised.value.__context__} {raised.value.result.error} {caplog.text}"


async def test_a_key_does_not_follow_a_redirect(case):
    with WireServer() as other, pytest.raises(ModelError, match="redirect"):
        await case.run(Bytes(b"", status=307, headers={"Location": f"{other.url}/chat/completions"}))
    assert other.connections == 0


async def test_overflow_is_compacted_or_reported(case):
    overflow = Fail(400, "prompt is too long: 300000 tokens > 200000 maximum")
    with pytest.raises(ContextOverflow):
        await case.run(overflow)

    def dump() -> str:
        """Dump."""
        return "row " * 2000

    dumping = Say(calls=[call("dump")], thinking="Hm.")
    assert (await case.run(dumping, dumping, overflow, "Done.", tools=[dump])).output == "Done."
    assert len(case.requests[-1].results[0]) < 1000 < len(case.requests[-2].results[0])


async def test_a_fallback_takes_over_and_runs_no_tool_again(case):
    with WireServer(Say(calls=[call("ping")]), "From the spare.") as spare:
        models = [case.server.model(case.format), spare.model(FORMATS[FORMATS.index(case.format) - 1])]
        thoughtful = Say(calls=[call("refund", amount=12)], thinking="Hm.")
        result = await case.run(thoughtful, *[Say("Half", cut="drop")] * 4, model=models)
    assert (result.output, case.shown, case.ran) == ("From the spare.", "From the spare.", [12, "ping"])
    assert spare.requests[0].results == ["refunded 12"]


async def test_a_cancel_closes_the_connection(case):
    running = asyncio.create_task(case.run(Say("The answer", cut="stall")))
    assert await asyncio.to_thread(case.server.stalled.wait, 30)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert await asyncio.to_thread(case.server.client_left.wait, 30)
    assert len(case.requests) == 1


async def test_a_stalled_server_is_given_up_on(case, monkeypatch):
    monkeypatch.setattr(exchange, "REPLY_SECONDS", 0.05)
    monkeypatch.setattr(exchange, "STREAM_SECONDS", 0.05)
    with pytest.raises(RunError, match="no whole reply"):
        await case.run(Hangup(stall=True))


async def test_an_endless_reply_is_refused(case, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_REPLY_BYTES", 2**20)
    monkeypatch.setattr(exchange, "MAX_STREAM_BYTES", 2**20)
    kind = "text/event-stream" if case.stream else "application/json"
    with pytest.raises(ModelError, match="over 1 MB"):
        await case.run(Bytes([b"x" * 2**18] * 8 + ["stall"], kind))


async def test_stop_words_work_everywhere(case):
    await case.run("One, two END three", settings=Settings(stop=("END",)))
    assert case.shown == "One, two " if case.format == "openai" else b'["END"]' in case.requests[0].raw


@pytest.mark.parametrize("format", FORMATS)
async def test_a_read_starts_while_the_model_streams(format):
    started = threading.Event()

    @tool(effect="read")
    async def look(at: str) -> str:
        """Look."""
        started.set()
        return at

    with WireServer(Say(calls=[call("look", at="{x}")], hold=started), "Done.") as server:
        case = Case(format, True, server)
        assert statuses(await case.run(tools=[look])) == ["ok"]


@pytest.mark.parametrize("format", FORMATS)
async def test_a_hundred_runs_at_once_share_a_model(format):
    with WireServer(lambda seen: seen.texts[0].upper(), repeat=True) as server:
        agent = Agent(server.model(format))
        results = await asyncio.gather(*(agent.run(f"run {n}") for n in range(100)))
    assert [result.output for result in results] == [f"RUN {n}" for n in range(100)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", FORMATS)
async def test_megabytes_in_a_prompt_and_in_arguments(format):
    def count(text: str) -> int:
        """Count."""
        return len(text)

    text = "{é}\n" * 500_000
    with WireServer(Say(calls=[call("count", text=text)]), "Done.") as server:
        await Case(format, True, server).run(
            prompt=text, tools=[count], model=server.model(format, "unlisted")
        )
    assert server.requests[1].results == ["2000000"]
