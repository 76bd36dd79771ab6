import asyncio
import itertools
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from handspan import Agent, Context, ToolError, tool
from handspan.evals import Report, Suite, compare, evaluate, evaluate_sync, judge
from handspan.sources import searchable
from handspan.testing import MemoryStore, ScriptedModel, call
from handspan.types.calls import ToolCall
from handspan.types.errors import ConfigError, ModelError
from handspan.types.messages import AssistantMessage
from handspan.types.model import Reply, Usage


class Shop:
    def __init__(self):
        self.done = []

    @tool(effect="read")
    def track(self, ctx: Context, order: str = "A1") -> str:
        """Track a parcel.

        Args:
            order: The order's id.
        """
        self.done.append(("track", ctx.user, ctx.conversation, ctx.deps))
        return "in Lyon"

    @tool(approval=True, authorize=lambda ctx: ctx.user != "guest")
    def refund(self, amount: int) -> str:
        """Pay money back."""
        self.done.append("refund")
        return "paid"

    @tool(effect="idempotent")
    def close(self) -> str:
        """Close the ticket."""
        self.done.append("close")
        return "closed"

    def agent(self, *script, **parts):
        model = ScriptedModel(*script, repeat=True)
        return Agent(model, **{"tools": [self.track, self.refund, self.close]} | parts)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def file(tmp_path):
    def write(text, name="evals.yaml"):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return tmp_path / name

    return write


def echo(request):
    return request.messages[-1].content


def always(name):
    return lambda request: call(name) if len(request.messages) == 1 else "ok"


@pytest.mark.parametrize(
    ("case", "calls", "problem"),
    [
        ("calls: []", [], None),
        ("calls: None", [call("track")], "called track"),
        ("calls: track", [], "did not call track"),
        ("calls: [track, close]", [call("close"), call("track")], None),
        ("calls: [track, close], ordered: true", [call("close"), call("track")], "another order"),
        ("calls: [close], may_call: [track]", [call("track"), call("close")], None),
        ("calls: [track], may_call: [track]", [call("track"), call("track")], None),
        ("calls: [refund]", [call("refund", amount=1), call("refund", amount=1)], "more than expected"),
        ("calls: [refund]", [call("refund", amount="x")], "was invalid"),
        ("calls: [refund]", [call("refund", amount="x"), call("refund", amount=1)], None),
        ("calls: [refund], user: guest", [call("refund", amount=1)], "was denied"),
        ("calls: [{name: refund, status: denied}], user: guest", [call("refund", amount=1)], None),
        ("calls: [{name: refund, status: denied}]", [call("refund", amount=1)], "was ok"),
        ("calls: [{refund: {amount: 5.0}}]", [call("refund", amount=5)], None),
        ("calls: [{refund: {amount: 5}}]", [call("refund", amount=6)], "amount is 6, not 5"),
        ("calls: [{track: {order: a1}}]", [call("track")], "order is missing"),
        ("calls: [{track: {order: 007}}]", [call("track", order="007")], None),
        ("calls: [{track: {order: 007}}]", [call("track", order="7")], "order is '7'"),
        ("calls: [{track: {order: NO}}]", [call("track", order="no")], None),
        ("calls: [{track: {order: {contains: b2}}}]", [call("track", order="#B2")], None),
        ("calls: [track, {track: {order: A}}]", [call("track", order="A"), call("track", order="B")], None),
        ("calls: []", [call("made_up")], "called made_up"),
    ],
)
async def test_calls_are_judged(shop, file, case, calls, problem):
    [trial] = (await evaluate(file(f"- {{prompt: Go, {case}}}"), shop.agent(*calls, "ok"))).trials
    assert trial.passed if problem is None else problem in " ".join(trial.problems)


@pytest.mark.parametrize(
    ("check", "answer", "passes"),
    [
        ("lyon", "It is in\nLyon.", True),
        ("[lyon, friday]", "It is in Lyon.", False),
        ("1265.5", "That makes $1,265.50.", True),
        ("4", "It is 14, or 4.5.", False),
        ("cafe\u0301", "In a caf\u00e9.", True),
        ("-4", "It is -4 outside.", True),
        ("{excludes: sorry}", "Sorry!", False),
        (r"{matches: '^\d+ left$'}", "7 left", True),
        ("{equals: yes}", " Yes ", True),
        ("{equals: yes}", "Yes, but", False),
    ],
)
async def test_answers_are_judged(shop, file, check, answer, passes):
    assert (await evaluate(file(f"- {{prompt: Go, answer: {check}}}"), shop.agent(answer))).accuracy == passes


async def test_a_typed_answer_is_judged_by_its_fields(shop, file):
    class Verdict(BaseModel):
        urgent: bool
        tags: list[str]

    cases = file("""
        - {prompt: Go, answer: {equals: {urgent: true, tags: [late]}}}
        - {prompt: Go, answer: {equals: {urgent: false}}}
    """)
    report = await evaluate(cases, shop.agent({"urgent": True, "tags": ["Late"]}, output=Verdict))
    assert [trial.passed for trial in report.trials] == [True, False]
    assert json.loads(json.dumps(report.to_dict()))["trials"][0]["answer"]["urgent"] is True


@given(st.lists(st.sampled_from([None, 1, 2]), max_size=4), st.lists(st.sampled_from([1, 2, 3]), max_size=4))
def test_calls_pass_exactly_when_some_order_of_them_fits(tmp_path_factory, wanted, made):
    path = tmp_path_factory.getbasetemp() / "pairs.json"
    path.write_text(json.dumps([{"prompt": "Go", "calls": [{"t": each and {"n": each}} for each in wanted]}]))
    calls = [ToolCall("", "t", {"n": each}, "ok", "") for each in made]
    fits = len(made) == len(wanted) and any(
        all(want in (None, got) for want, got in zip(wanted, order, strict=True))
        for order in itertools.permutations(made)
    )
    assert (not judge.call_problems(Suite(path).cases[0], calls)) == fits


async def test_only_reads_run_and_nothing_pauses_or_is_stored(shop, file):
    store = MemoryStore()
    tools = [shop.track.configure(untrusted=True), shop.refund, shop.close]
    agent = shop.agent(
        call("track"), [call("refund", amount=1), call("close")], echo, tools=tools, store=store
    )
    report = await evaluate(
        file("- {prompt: Go, conversation: c, calls: [track, refund, close], answer: Done}"), agent
    )
    report.check()
    assert shop.done == [("track", None, "c", None)]
    assert await store.runs() == []


@pytest.mark.parametrize("wrap", [list, lambda tools: [searchable(tools, embeddings=False)]])
async def test_writes_are_stubbed_in_sub_agents_and_behind_a_search(shop, file, wrap):
    find = [] if wrap is list else [call("search_tools", query="refund billing")]
    inner = shop.agent(*find, call("refund", amount=1), echo, name="billing", tools=wrap([shop.refund]))
    outer = shop.agent(*find, call("billing", prompt="Pay"), echo, tools=wrap([inner.as_tool(approval=True)]))
    cases = file("- {prompt: Go, stubs: {refund: on its way}, calls: [billing], answer: on its way}")
    (await evaluate(cases, outer)).check()
    assert shop.done == []


async def test_writes_run_when_asked_but_are_never_approved(shop, file):
    cases = file("- {prompt: Go, calls: [close, refund], answer: ok}")
    report = await evaluate(cases, shop.agent(call("close"), call("refund", amount=1), "ok"), run_writes=True)
    assert shop.done == ["close"]
    assert report.trials[0].problems == ["no answer, as refund waits for approval; give it a stub"]


async def test_a_tool_that_really_fails_does_not_pass_unnoticed(shop, file):
    @tool(effect="read")
    def track():
        raise ToolError("not set up")

    cases = file("""
        - {prompt: Go, calls: [track]}
        - {prompt: Go, calls: [{name: track, status: error}]}
        - {prompt: Go, calls: [track], stubs: {track: {error: lost}}}
    """)
    report = await evaluate(cases, shop.agent(always("track"), tools=[track]))
    assert [trial.passed for trial in report.trials] == [False, True, True]
    assert "really ran and failed: track (2)" in str(report)


async def test_a_case_adds_to_the_files_stubs(shop, file):
    cases = file("""
        stubs: {track: {city: Oslo}}
        cases:
          - {prompt: Go, answer: Oslo, stubs: {close: x}}
          - {prompt: Go, answer: "Error: lost", stubs: {track: {error: lost}}}
    """)
    (await evaluate(cases, shop.agent(call("track"), echo, call("track"), echo), concurrency=1)).check()
    assert shop.done == []


async def test_user_deps_and_earlier_turns_reach_the_run(shop, file):
    file("def deps(user, conversation): return f'{user}/{conversation}'", "wiring.py")
    cases = file("""
        user: 007
        deps: wiring.py:deps
        cases:
          - {prompt: Go, conversation: t1, calls: [track], history: [{user: Hi}, {assistant: Hello}]}
          - {prompt: Go, user: bob, deps: {plan: gold}, calls: [track]}
    """)
    agent = shop.agent(*[call("track"), "ok"] * 4)
    (await evaluate(cases, agent, concurrency=1)).check()
    await evaluate(cases, agent, concurrency=1, deps=shop)
    assert [message.content for message in agent.model.requests[0].messages] == ["Hi", "Hello", "Go"]
    assert shop.done[:2] == [("track", "007", "t1", "007/t1"), ("track", "bob", None, {"plan": "gold"})]
    assert shop.done[2][3] is shop


async def test_runs_overlap_up_to_the_concurrency(shop, file):
    together, running, most = asyncio.Barrier(3), 0, 0

    async def wait_for_others(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await together.wait()
        running -= 1
        return "ok"

    seen = []
    cases = file("{repeats: 9, cases: [{prompt: Go, calls: []}]}")
    report = await evaluate(cases, shop.agent(wait_for_others), concurrency=3, progress=seen.append)
    assert (most, len(seen), len(report.trials)) == (3, 9, 9)


def test_the_report_counts_confusions_tokens_and_cost(shop, file):
    def model(request):
        first = len(request.messages) == 1
        return Reply(AssistantMessage("ok", (call("track"),) * first), Usage(100, 10, cost=0.25))

    cases = file("""
        - {prompt: Where, calls: [track]}
        - {prompt: Pay me, calls: [refund]}
        - {prompt: Hello, calls: []}
    """)
    report = evaluate_sync(cases, shop.agent(model), repeats=2)
    assert report.confusions == {("refund", "track"): 2, ("(no call)", "track"): 2}
    assert (report.input_tokens, report.output_tokens, report.cost) == (1200, 120, 3.0)
    report.check("33%")
    with pytest.raises(AssertionError, match=r"(?s)below 50%.*line 2: Pay me \(2 of 2 runs\)"):
        report.check(0.5)


async def test_a_failed_run_never_passes_and_does_not_stop_the_rest(shop, file):
    cases = file("[{prompt: Go, calls: []}, {prompt: Go, calls: []}]")
    report = await evaluate(cases, shop.agent(ModelError("overloaded"), "ok"), concurrency=1)
    assert (report.accuracy, report.errors, report.passed) == (0.5, 1, False)
    with pytest.raises(ModelError, match="bad key"):
        await evaluate(cases, shop.agent(ModelError("bad key", status=401)))


async def test_two_versions_of_the_descriptions_are_compared(shop, file):
    def pick(request):
        return always("track" if "parcel" in request.tools[0].description else "close")(request)

    agent, cases = shop.agent(pick), file("- {prompt: Go, calls: [track]}\n" * 6)
    vague = file("track: {description: Query info, parameters: {order: null}}", "vague.yaml")
    before, after = await evaluate(cases, agent), await evaluate(cases, agent, descriptions=vague)
    change = compare(before, after)
    assert (change.difference, len(change.worse), change.p_value) == (-1, 6, 2 / 64)
    assert compare(before, before).p_value == 1
    assert "description" not in agent.model.requests[-1].tools[0].schema["properties"]["order"]
    assert "description" in shop.track.schema["properties"]["order"]
    with pytest.raises(ConfigError, match="different cases"):
        compare(before, Report("other", before.trials[:1]))


async def test_a_search_goes_by_the_other_descriptions(shop, file):
    tools = [searchable([shop.track], embeddings=False)]
    agent = shop.agent(call("search_tools", query="courier"), call("track"), "ok", tools=tools)
    other = file("track: Ask the courier.", "other.yaml")
    (await evaluate(file("- {prompt: Go, calls: [track]}"), agent, descriptions=other)).check()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "evals.yaml"),
        ("cases: []", "line 1: expected a list of cases"),
        ("- prompt: Go", "line 1: this case checks nothing"),
        ("- prompt: Go\n  call: [track]", "line 2: unknown key 'call'. Did you mean 'calls'?"),
        ("- prompt: Go\n  calls: [trak]", "line 2: the agent has no tool 'trak'. Did you mean 'track'?"),
        ("- prompt: Go\n  calls: []\n  stubs: {Track: x}", "line 3: the agent has no tool 'Track'"),
        ("- prompt:\n  calls: []", "line 1: expected some text"),
        ("- prompt: Go\n  calls: [{track: A1}]", "line 2: expected 'argument: value'"),
        ("- prompt: Go\n  answer: {matches: '('}", "line 2: this is not a regular expression"),
        ("- prompt: Go\n  answer: {team: sales}", "go under equals"),
        ("- prompt: Go\n  answer: []", "line 2: expected some text"),
        ("- prompt: Go\n  calls: []\n  history: [{role: system, content: x}]", "line 3: history"),
        ("threshold: 90\ncases: [{prompt: Go, calls: []}]", "line 1: The threshold must be a share"),
        ("repeats: 0\ncases: [{prompt: Go, calls: []}]", "line 1: repeats must be"),
    ],
)
async def test_a_mistake_names_its_line_before_any_request(shop, file, text, message):
    agent = shop.agent("ok")
    with pytest.raises(ConfigError) as error:
        await evaluate(file(text), agent)
    assert message in str(error.value)
    assert agent.model.requests == []


_JUNK = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "track", "a.py:b", "("]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "user", "role", "status", "equals", "matches", "x"]), inner, max_size=2
        )
    ),
    max_leaves=5,
)


@given(
    st.sampled_from(["prompt", "calls", "answer", "stubs", "history", "may_call", "deps", "user", "name"]),
    _JUNK,
)
def test_any_value_is_read_or_refused_by_line(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "junk.json"
    path.write_text(json.dumps([{"prompt": "Go", "calls": []} | {key: value}]))
    try:
        assert len(Suite(path).cases) == 1
    except ConfigError as error:
        assert "junk.json, line 1" in str(error)
