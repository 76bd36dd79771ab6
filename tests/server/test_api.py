import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import pytest
from pydantic import BaseModel

from handspan import Agent, Blocked, tool
from handspan.middleware import Guard
from handspan.server import create_app
from handspan.stores import MemoryStore
from handspan.sync import wait
from handspan.testing import ScriptedModel
from tests.support.served import PRIVATE, TOKENS, Shop, events, text_of, until


def start(client, prompt, **more):
    return client.post("/runs", json={"prompt": prompt, **more}).json()


def test_a_run_reads_the_same_live_and_from_the_store(shop, ann, serve, connect):
    run = start(ann, "lookup pay", conversation="c")
    assert (run["status"], run["output"]) == ("completed", "Done: lookup pay")
    assert [(call["name"], call["status"]) for call in run["tool_calls"]] == [("lookup", "ok"), ("pay", "ok")]
    assert shop.paid == [("ann", "ann/c")]
    other = connect(serve(create_app(shop.agent, token=TOKENS)))
    assert other.get(f"/runs/{run['run_id']}").json() == run == ann.get(f"/runs/{run['run_id']}").json()


def test_the_same_run_id_is_one_run(shop, ann):
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: start(ann, "pay", run_id="once"), range(6)))
    assert all(run == runs[0] for run in runs) and runs[0]["status"] == "completed"
    assert len(shop.paid) == 1


def test_a_run_that_the_memory_store_does_not_keep_can_still_be_read(serve, connect):
    shop = Shop()
    client = connect(serve(create_app(shop.agent)), None)
    run = start(client, "lookup")
    assert client.get(f"/runs/{run['run_id']}").json() == run
    assert client.get("/runs").json()["runs"] == []


def test_typed_output_and_files(serve, connect):
    class Order(BaseModel):
        total: float

    model = ScriptedModel("no JSON", {"total": 2.5})
    client = connect(serve(create_app(Agent(model, output=Order, store=MemoryStore()))))
    file = {"media_type": "image/png", "data": base64.b64encode(b"png").decode()}
    assert start(client, "Read it", conversation="c", files=[file])["output"] == {"total": 2.5}
    assert client.get("/conversations/c").json()["turns"][0]["run"]["output"] == {"total": 2.5}
    assert model.requests[0].messages[0].media[0].data == file["data"]


def everything_sent(client, other):
    """Every way to read three runs, from the process that drove them and from another."""
    texts = []
    for number, prompt in enumerate(["lookup crash clerk:lookup", "outage"]):
        body = {"prompt": prompt, "conversation": "c", "run_id": f"r{number}"}
        texts += [
            client.post("/runs", json=body | {"stream": True}).text,
            client.post("/runs", json=body).text,
        ]
        for path in (f"/runs/r{number}", f"/runs/r{number}/events", "/conversations/c"):
            texts += [client.get(path).text, other.get(path).text]
        messages = [{"id": "1", "role": "user", "content": prompt}]
        texts.append(
            client.post("/ag-ui", json={"threadId": "t", "runId": f"a{number}", "messages": messages}).text
        )
        for stream in (False, True):
            texts.append(
                client.post("/v1/chat/completions", json={"messages": messages, "stream": stream}).text
            )
    return texts


def test_results_and_error_text_stay_off_the_wire(shop, ann, serve, connect, caplog):
    texts = everything_sent(ann, connect(serve(create_app(shop.agent, token=TOKENS))))
    assert all("Done" in text or "log says why" in text for text in texts)
    texts += [ann.get(path).text for path in ("/runs", "/conversations", "/inbox")]
    assert not [text for text in texts if PRIVATE in text or "Traceback" in text or "KeyError" in text]
    assert f"The provider said: {PRIVATE}" in caplog.text
    [inner] = wait(shop.agent.store.runs(parent="r0"))
    assert ann.get(f"/runs/{quote(inner.run_id, safe='')}").status_code == 404


def test_the_application_can_opt_in(shop, serve, connect):
    results = connect(serve(create_app(shop.agent, show_results=True)))
    lookup, crash = start(results, "lookup crash")["tool_calls"]
    assert lookup["result"] == {"note": PRIVATE} and "traceback" not in crash
    assert PRIVATE not in str(start(results, "outage"))
    errors = connect(serve(create_app(shop.agent, show_errors=True)))
    lookup, crash = start(errors, "lookup crash")["tool_calls"]
    assert "result" not in lookup and PRIVATE in crash["traceback"]
    assert PRIVATE in start(errors, "outage")["error"]["message"]


def test_what_a_guard_blocks_is_not_sent(serve, connect):
    guard = Guard(
        "rules", prompt=lambda ctx, text: "bad" not in text, answer=lambda ctx, text: "rude" not in text
    )
    client = connect(serve(create_app(Shop(middleware=[guard]).agent)))
    refused = client.post("/runs", json={"prompt": "bad", "stream": True})
    assert (refused.status_code, refused.json()["error"]["code"]) == (422, "blocked")
    sent = client.post("/runs", json={"prompt": "rude", "stream": True, "run_id": "r"}).text
    assert '"blocked"' in sent and "Done" not in sent + client.get("/runs/r").text


def test_to_others_a_run_does_not_exist(shop, url, ann, connect):
    start(ann, "refund", run_id="r", conversation="c")
    bob = connect(url, "bob")
    for method, path in [
        ("GET", "/runs/{}"),
        ("GET", "/runs/{}/events"),
        ("POST", "/runs/{}/resume"),
        ("POST", "/runs/{}/cancel"),
    ]:
        real, absent = (bob.request(method, path.format(id), json={"approve": ["call_1"]}) for id in "rx")
        assert (real.status_code, real.text) == (404, absent.text)
    assert bob.get("/conversations/c").status_code == 404
    assert [bob.get(f"/{name}").json()[name] for name in ("runs", "conversations")] == [[], []]
    assert start(bob, "hello", run_id="r", conversation="c")["output"] == "Done: hello"
    assert shop.last_seen == ["hello"] and not shop.paid


def test_another_agents_runs_are_not_served(shop, ann):
    shop.agent.replace(name="other").run_sync("refund", user="ann", run_id="r", conversation="c")
    assert ann.get("/runs/r").status_code == ann.post("/runs/r/resume", json={}).status_code == 404
    assert ann.post("/runs", json={"prompt": "hi", "run_id": "r"}).status_code == 409
    assert ann.get("/runs").json()["runs"] == ann.get("/inbox").json()["calls"] == []
    assert ann.get("/conversations").json()["conversations"] == []


def test_the_owner_approves_and_denies(shop, ann):
    first, second = start(ann, "refund+refund", run_id="r")["pending"]
    body = {"approve": [first["id"]], "deny": {second["id"]: "Once is enough."}, "stream": True}
    seen, again = (list(events(ann.post("/runs/r/resume", json=body))) for _ in range(2))
    assert seen == again and text_of(seen) == "Done: refund+refund"
    assert [call["status"] for call in seen[-1]["result"]["tool_calls"]] == ["ok", "denied"]
    assert len(shop.paid) == 1 and "Once is enough." in shop.last_seen[-1]
    assert ann.post("/runs/r/resume", json={"approve": [second["id"]]}).status_code == 409


def test_approvals_at_once_from_two_servers_pay_once(shop, ann, serve, connect):
    start(ann, "refund", run_id="r")
    other = connect(serve(create_app(shop.agent, token=TOKENS)))
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda each: each.post("/runs/r/resume", json={"approve": ["call_1"]}), [ann, other] * 3
        )
        assert {answer.json()["status"] for answer in answers} == {"completed"}
    assert len(shop.paid) == 1


@pytest.mark.parametrize("prompt", ["lookup credit", "lookup clerk:credit"])
def test_an_approver_sees_and_decides_only_the_call(shop, url, ann, connect, prompt):
    boss, bob = connect(url, "boss"), connect(url, "bob")
    own = start(ann, "refund", run_id="own")["pending"][0]
    [waiting] = start(ann, prompt, run_id="r", conversation="secret-name")["pending"]
    [item] = boss.get("/inbox").json()["calls"]
    assert item == {"user": "ann", "run_id": "r", "since": item["since"], "call": waiting}
    assert bob.get("/inbox").json()["calls"] == []
    assert [each["run_id"] for each in ann.get("/inbox").json()["calls"]] == ["own"]

    decision = {"user": "ann", "run_id": "r", "call_id": waiting["id"], "approve": True}
    assert ann.post("/runs/r/resume", json={"approve": [waiting["id"]]}).status_code == 403
    assert ann.post("/runs", json={"prompt": "well?", "conversation": "secret-name"}).status_code == 409
    assert bob.post("/inbox", json=decision).status_code == 404
    assert boss.post("/inbox", json=decision | {"run_id": "own", "call_id": own["id"]}).status_code == 404
    assert ann.get("/runs/r").json()["status"] == "paused" and not shop.paid

    assert [boss.post("/inbox", json=decision).status_code for _ in range(2)] == [204, 204]
    until(lambda: ann.get("/runs/r").json()["status"] == "completed")
    assert shop.paid == [("ann", "ann/secret-name")]
    assert boss.post("/inbox", json=decision | {"approve": False}).status_code == 409
    assert bob.post("/inbox", json=decision).status_code == boss.get("/runs/r").status_code == 404


def test_a_cancel_returns_at_once_and_the_write_is_recorded(shop, ann):
    accepted = ann.post("/runs", json={"prompt": "slow", "run_id": "r", "wait": False})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "running")
    assert shop.entered.wait(60)
    assert ann.post("/runs/r/cancel").json()["status"] == "cancelled" and not shop.paid
    shop.release.set()
    run = until(
        lambda: (run := ann.get("/runs/r").json())["tool_calls"] and run["status"] != "running" and run
    )
    assert (run["status"], run["tool_calls"][0]["status"], len(shop.paid)) == ("cancelled", "ok", 1)
    assert ann.post("/runs/r/resume", json={}).json()["output"] == "Done: slow" and len(shop.paid) == 1


def test_lists_come_in_pages(ann):
    for number in range(5):
        start(ann, f"turn {number}", conversation="a/b c" if number < 3 else f"c{number}")

    def pages(path, field, name):
        found, after = [], {}
        while True:
            page = ann.get(path, params={"limit": 2, **after}).json()
            found.append([each[name] for each in page[field]])
            if not page["next"]:
                return found
            after = {"after": page["next"]}

    assert pages("/runs", "runs", "prompt") == [["turn 4", "turn 3"], ["turn 2", "turn 1"], ["turn 0"]]
    assert pages("/conversations", "conversations", "conversation") == [["c4", "c3"], ["a/b c"]]
    assert pages("/conversations/a%2Fb c", "turns", "prompt") == [["turn 1", "turn 2"], ["turn 0"]]


def test_bad_input_gets_a_reason(shop, ann):
    for body, reason in [
        (b"", "must be JSON"),
        (b"\xff", "UTF-8"),
        (b"[]", "Expected `object`"),
        (b'{"prompt": " "}', "empty"),
        (b'{"prompt": "hi", "user": "bob"}', "unknown field `user`"),
        (b'{"prompt": "hi", "run_id": "r/call_1"}', "run_id"),
        (b'{"prompt": "hi", "run_id": "r\\n"}', "run_id"),
        (b'{"prompt": "hi", "conversation": "\\u0000"}', "control character"),
    ]:
        answer = ann.post("/runs", content=body)
        assert answer.status_code == 400 and reason in answer.json()["error"]["message"], body
    deep = b'{"messages": [{"role": "user", "content": ' + b"[" * 100_000
    assert "nested" in ann.post("/v1/chat/completions", content=deep).text
    assert ann.post("/runs/r/resume", json={"results": {"call_1": "paid"}}).status_code == 400
    for path in ("/runs?limit=0", "/runs?status=odd", "/runs?after=gone", "/conversations?after=x"):
        assert ann.get(path).status_code == 400, path
    for path in ("/nothing", "/runs/%00", "/conversations/%00"):
        assert ann.get(path).json()["error"]["code"] == "not_found"
    assert ann.put("/runs").status_code == 405
    assert not shop.model.requests
    assert ann.post("/runs", content=b'\xef\xbb\xbf{"prompt": "hi"}\r\n').json()["output"] == "Done: hi"


def test_answers_fit_the_openapi_document(url, ann, connect):
    document = connect(url, None).get("/openapi.json").json()

    def check(value, method, path, status="200", kind="application/json"):
        schema = document["paths"][path][method]["responses"][status]["content"][kind]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({}, schema | {"components": document["components"]})

    check(start(ann, "lookup refund", run_id="r", conversation="c"), "post", "/runs")
    for event in events(ann.get("/runs/r/events")):
        check(event, "get", "/runs/{run_id}/events", kind="text/event-stream")
    for path in ("/runs", "/runs/{run_id}", "/inbox", "/conversations", "/conversations/{name}", "/health"):
        check(ann.get(path.format(run_id="r", name="c")).json(), "get", path)
    check(ann.get("/runs/none").json(), "get", "/runs/{run_id}", "default")


def test_an_approver_decides_a_call_while_the_one_before_it_runs(shop, serve, connect):
    slow = tool(approver=lambda ctx, by: by == "boss")(shop.tools[4])
    url = serve(create_app(shop.agent.replace(tools=[slow]), token=TOKENS))
    ann, boss = connect(url), connect(url, "boss")
    first, second = (
        {"user": "ann", "run_id": "r", "call_id": call["id"], "approve": True}
        for call in start(ann, "slow+slow", run_id="r")["pending"]
    )
    assert boss.post("/inbox", json=first).status_code == 204 and shop.entered.wait(60)
    assert connect(url, "bob").post("/inbox", json=second).status_code == 404
    threading.Timer(0.2, shop.release.set).start()
    assert boss.post("/inbox", json=second).status_code == 204
    until(lambda: ann.get("/runs/r").json()["status"] == "completed")
    assert len(shop.paid) == 2


def test_a_decision_asks_for_no_other_owners_deps(shop, serve, connect):
    asked = []
    url = serve(create_app(shop.agent, token=TOKENS, deps=lambda user, _: asked.append(user)))
    for user in ("ann", "bob"):
        start(connect(url, user), "credit", run_id="r")
    asked.clear()
    decision = {"user": "ann", "run_id": "r", "call_id": "call_1", "approve": True}
    assert connect(url, "boss").post("/inbox", json=decision).status_code == 204
    assert set(asked) == {"ann"}


def test_without_authentication_nobody_decides_for_a_named_user(shop, serve, connect):
    shop.agent.run_sync("refund", user="ann", run_id="r")
    decision = {"user": "ann", "run_id": "r", "call_id": "call_1", "approve": True}
    assert connect(serve(create_app(shop.agent))).post("/inbox", json=decision).status_code == 404


@pytest.mark.parametrize("prompt", ["credit", "clerk:credit"])
def test_after_a_cancel_nobody_can_approve(shop, url, ann, connect, prompt):
    [waiting] = start(ann, prompt, run_id="r", conversation="c")["pending"]
    run, boss = ann.post("/runs/r/cancel").json(), connect(url, "boss")
    assert (run["status"], run["pending"], run["tool_calls"][0]["status"]) == ("cancelled", [], "denied")
    assert ann.get("/runs/r").json() == run and boss.get("/inbox").json()["calls"] == []
    decision = {"user": "ann", "run_id": "r", "call_id": waiting["id"], "approve": True}
    assert boss.post("/inbox", json=decision).status_code == 404
    assert start(ann, "hello", conversation="c")["status"] == "completed" and not shop.paid


def test_a_cancel_during_one_approved_write_closes_the_call_behind_it(shop, serve, connect):
    ann = connect(serve(create_app(shop.agent.replace(tools=[tool(approval=True)(shop.tools[4])]))))
    start(ann, "slow+slow", run_id="r")
    ann.post("/runs/r/resume", json={"approve": ["call_1"], "wait": False})
    assert shop.entered.wait(60)
    threading.Timer(0.5, shop.release.set).start()
    assert ann.post("/runs/r/cancel").json()["status"] == "cancelled"
    assert ann.post("/runs/r/resume", json={"approve": ["call_2"]}).status_code == 409
    assert len(shop.paid) == 1


def test_only_a_prompts_guard_gives_the_client_its_reason(serve, connect, caplog):
    def check(ctx, text):
        if text in ("help", PRIVATE):
            raise Blocked(f"No: {text}")

    client = connect(serve(create_app(Shop(middleware=[Guard("rules", prompt=check, result=check)]).agent)))
    assert start(client, "help")["error"] == {"code": "blocked", "message": "No: help", "guard": "rules"}
    later = start(client, "pay")
    assert later["error"]["guard"] == "rules" and PRIVATE not in str(later)
    assert "No: help" in caplog.text


def test_the_root_says_where_the_api_is_described(url, connect):
    nobody = connect(url, None)
    assert "paths" in nobody.get(nobody.get("/").json()["openapi"]).json()
