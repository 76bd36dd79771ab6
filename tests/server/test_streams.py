import asyncio
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.server import Echo, many_streams
from handspan import Agent, ModelError
from handspan.core.state import describe
from handspan.server import create_app, feed, runner, wire
from handspan.server.disclosure import Disclosure
from handspan.sync import wait
from handspan.testing import ScriptedModel
from handspan.types.store import RunKey, StoredRun
from tests.support.served import TOKENS, Shop, events, text_of, until


def kinds(seen):
    return [event["type"] for event in seen if event["type"] != "text_delta"]


def after(client, event, run_id="r"):
    return client.get(f"/runs/{run_id}/events", headers={"Last-Event-ID": event["id"]})


def test_a_dropped_connection_loses_neither_the_run_nor_an_event(shop, ann):
    with ann.stream("POST", "/runs", json={"prompt": "lookup slow", "stream": True}) as response:
        first = list(islice(events(response), 3))
    run_id = first[0]["run_id"]
    assert shop.entered.wait(60)
    with ann.stream("GET", f"/runs/{run_id}/events", headers={"Last-Event-ID": first[-1]["id"]}) as response:
        shop.release.set()
        rest = list(events(response))
    whole = list(events(ann.get(f"/runs/{run_id}/events")))
    assert first + rest == whole and text_of(whole) == "Done: lookup slow"
    assert kinds(whole) == ["run_started", *["tool_started", "tool_finished"] * 2, "run_finished"]
    for at, event in enumerate(whole[:-1]):
        assert list(events(after(ann, event, run_id))) == whole[at + 1 :]
    assert after(ann, whole[-1], run_id).status_code == 204


def test_events_go_on_across_a_pause(ann):
    paused = list(events(ann.post("/runs", json={"prompt": "refund", "run_id": "r", "stream": True})))
    assert kinds(paused) == ["run_started", "approval_needed", "run_finished"]
    ann.post("/runs/r/resume", json={"approve": ["call_1"]})
    rest = list(events(after(ann, paused[-1])))
    assert kinds(rest) == ["tool_started", "tool_finished", "run_finished"]
    assert list(events(ann.get("/runs/r/events"))) == paused[:-1] + rest


@pytest.mark.parametrize(("limit", "value"), [("KEEP_RUNS", 0), ("KEEP_BYTES", 100), ("KEEP_SECONDS", 0)])
def test_once_its_events_are_dropped_a_run_is_sent_again_from_the_store(ann, monkeypatch, limit, value):
    monkeypatch.setattr(feed, limit, value)
    live = list(events(ann.post("/runs", json={"prompt": "lookup pay", "run_id": "r", "stream": True})))
    again = list(events(after(ann, live[2])))
    assert again[0]["id"] == "stored-0" and again[-1]["result"] == live[-1]["result"]
    assert (kinds(again), text_of(again)) == (kinds(live), text_of(live))
    assert list(events(after(ann, again[2]))) == again[3:]


def test_another_process_follows_a_run_and_its_work_is_seen_here(shop, ann, serve, connect, monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.01)
    other = connect(serve(create_app(shop.agent, token=TOKENS)))
    ann.post("/runs", json={"prompt": "refund slow", "run_id": "r"})
    other.post("/runs/r/resume", json={"approve": ["call_1"], "wait": False})
    assert shop.entered.wait(60)
    assert ann.get("/runs/r").json()["status"] == "running"
    assert ann.post("/runs/r/cancel").status_code == 409
    with ann.stream("GET", "/runs/r/events") as response:
        stream = events(response)
        seen = list(islice(stream, 5))
        shop.release.set()
        seen += stream
    assert kinds(seen) == [
        "run_started",
        "approval_needed",
        *["tool_started", "tool_finished"] * 2,
        "run_finished",
    ]
    assert text_of(seen) == "Done: refund slow"


def test_the_text_of_a_turn_that_broke_off_is_taken_back(shop, serve, connect):
    def breaking(request):
        request.sink.text("Half")
        raise ModelError("The connection dropped.")

    client = connect(serve(create_app(shop.agent.replace(model=ScriptedModel(breaking, "Whole")))))
    assert client.post("/runs", json={"prompt": "hi", "run_id": "r"}).json()["error"]["code"] == "model_error"
    seen = list(events(client.post("/runs/r/resume", json={"stream": True})))
    assert [event.get("text", event["type"]) for event in seen[1:]] == [
        "Half",
        "text_reset",
        "Whole",
        "run_finished",
    ]


def test_a_deleted_run_is_gone_at_once(shop, ann):
    run_id = ann.post("/runs", json={"prompt": "hi"}).json()["run_id"]
    wait(shop.agent.store.delete(user="ann"))
    assert ann.get(f"/runs/{run_id}/events").status_code == 404


def test_a_quiet_stream_is_kept_alive(shop, ann, monkeypatch):
    monkeypatch.setattr(runner, "KEEP_ALIVE_SECONDS", 0.01)
    with ann.stream(
        "POST", "/runs", json={"prompt": "slow"}, headers={"Accept": "text/event-stream"}
    ) as response:
        assert any(line.startswith(":") for line in response.iter_lines())
    shop.release.set()
    until(lambda: shop.paid)


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["lookup", "pay", "refund", "refund+lookup+refund", "clerk:refund"]), max_size=4)
)
def test_replayed_events_keep_their_place_as_the_journal_grows(steps):
    agent = Shop().agent
    result = agent.run_sync(" ".join(["go", *steps]), run_id="r")
    while result.pending:
        result = agent.resume_sync("r", approve=[result.pending[0].id])
    entries, shown = wait(agent.store.run("r")).entries, Disclosure(agent, False, False)
    parts = [entries[:count] for count in range(1, len(entries) + 1)]
    replays = [shown.replay(StoredRun(describe(RunKey(None, "r"), part), part)) for part in parts]
    for replay in replays:
        assert all(
            a == b or isinstance(a, wire.RunFinished) for a, b in zip(replay, replays[-1], strict=False)
        )
    assert sum(isinstance(event, wire.RunFinished) for event in replays[-1]) == 1


@given(st.text() | st.from_regex(r"stored-\d+", fullmatch=True))
def test_any_event_id_gives_a_place_in_the_feed(event_id):
    assert feed.Feed(None, "r", None).position_after(event_id) in (0, 1)


def test_streams_at_once_are_neither_lost_nor_mixed(tmp_path, serve):
    agent = Agent(Echo(together=100), store=f"sqlite:///{tmp_path / 'runs.db'}")
    url = serve(create_app(agent, user=lambda request: request.headers["x-user"]))
    assert asyncio.run(many_streams(url, 100)) == 100
