"""Sign-in, forms and the start command, over HTTP."""

import re
import socket
import subprocess
from pathlib import Path

import httpx

from tests.support.wire import Say, WireServer, call


def submit(client, path, page="/sign-in", **fields):
    csrf = re.search(r'name="csrf" value="(.+?)"', client.get(page).text)[1]
    return client.post(path, data={"csrf": csrf, **fields})


def test_nothing_is_shown_without_the_right_password(start):
    with httpx.Client(base_url=start()) as client:
        wrong, unknown = [submit(client, "/sign-in", name=name, password="x") for name in ("ann", "eve")]
        assert (wrong.status_code, wrong.text) == (401, unknown.text)
        for path in ("/", "/tickets/1", "/tickets/99", "/inbox"):
            assert client.get(path).headers["location"] == "/sign-in"
        assert client.post("/assistant/runs", json={"prompt": "Hi"}).status_code == 401


def test_a_changed_cookie_or_one_that_was_signed_out_is_no_session(start):
    with httpx.Client(base_url=(url := start())) as client:
        signed_in = submit(client, "/sign-in", name=" Ann", password="annann")
        assert "httponly; samesite=lax" in signed_in.headers["set-cookie"].lower()
        cookie = client.cookies["desk"]
        assert httpx.get(url, cookies={"desk": cookie}).status_code == 200
        assert httpx.get(url, cookies={"desk": cookie.rpartition(".")[0] + ".forged"}).status_code == 303
        submit(client, "/sign-out")
        assert httpx.get(url, cookies={"desk": cookie}).status_code == 303


def test_another_site_cannot_post_as_the_user(start, desk):
    with httpx.Client(base_url=start()) as client:
        submit(client, "/sign-in", name="ann", password="annann")
        for path in ("/sign-in", "/sign-out", "/tickets", "/tickets/1/messages"):
            for csrf in ("", "guessé"):
                assert client.post(path, data={"csrf": csrf, "subject": "x", "body": "x"}).status_code == 403
        for path in ("/assistant/runs", "/assistant/inbox"):
            assert client.post(path, json={}, headers={"Origin": "https://other.example"}).status_code == 403
    assert len(desk.messages(1)) == 4


def test_forms_keep_to_the_users_tickets_and_to_their_limits(start, desk):
    with httpx.Client(base_url=start()) as client:
        submit(client, "/sign-in", name="ann", password="annann")
        assert submit(client, "/tickets/2/messages", body="Hello").status_code == 404
        assert submit(client, "/tickets/1/messages", body="x" * 10_000).status_code == 400
        assert client.get(f"/tickets/{10**30}").status_code == 400
        assert submit(client, "/tickets", subject="Lid", body="Loose").headers["location"] == "/tickets/4"
    assert [len(desk.messages(id)) for id in (1, 2, 4)] == [4, 2, 1]


def test_the_start_command_and_a_refund_that_waits_through_a_restart(shell, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = [*shell.shown("app.py"), "--port", str(port), "--data", tmp_path / "data"]
    printed = []

    def as_user(name, act):
        env = shell.env | model.environment()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(words, cwd=Path(__file__).parents[2], env=env, **pipes) as process:
            try:
                for line in process.stdout:
                    printed.append(line)
                    if "Uvicorn running" in line:
                        break
                [password] = re.findall(r"The password is (\S+)", "".join(printed))
                with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
                    submit(client, "/sign-in", name=name, password=password)
                    act(client)
                assert password.encode() not in (tmp_path / "data/desk.db").read_bytes()
            finally:
                process.terminate()
                process.communicate()

    def ask(client):
        run = client.post("/assistant/runs", json={"prompt": "Refund it.", "conversation": "ticket-1"})
        assert run.json()["status"] == "paused"

    def approve(client):
        [waiting] = client.get("/assistant/inbox").json()["calls"]
        decision = {"user": "ann", "run_id": waiting["run_id"], "call_id": waiting["call"]["id"]}
        assert client.post("/assistant/inbox", json=decision | {"approve": True}).status_code == 204

    with WireServer(Say(calls=[call("refund", order_id="A17", amount=40)]), "Done.") as model:
        as_user("ann", ask)
        as_user("mia", approve)
    assert model.requests[1].results == ["Refunded $40.00 on order A17."]
