import asyncio
import contextlib
import socket
import subprocess
import sys
import threading

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from starlette.applications import Starlette
from starlette.routing import Mount

from handspan import ConfigError
from handspan.server import create_app, runner
from handspan.server.access import Access
from handspan.server.guard import Guard
from tests.support.browser import serving
from tests.support.served import PRIVATE, TOKENS, client, events, text_of, until


def status(app, path="/runs", peer="127.0.0.1", **headers):
    """Ask in process, with no socket, so that the request can claim any peer."""

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(peer, 1))) as asking:
            return (await asking.get(f"http://localhost:8000{path}", headers=headers)).status_code

    return asyncio.run(ask())


def test_with_no_authentication_only_this_machine_is_served(shop):
    app = create_app(shop.agent)
    for host in ("localhost", "LocalHost:8000", "127.0.0.1:1", "[::1]:8000"):
        assert status(app, host=host) == 200
    for host in ("shop.example", "localhost.shop.example", "a@localhost", "192.0.2.1", "[", ""):
        assert status(app, host=host) == 403
    assert status(app, peer="192.0.2.1") == 403
    assert status(app, peer="::ffff:127.0.0.1") == 200
    assert status(app, "/health", peer="192.0.2.1", host="balancer") == 200


def test_hosts_and_origins(shop):
    app = create_app(
        shop.agent, user=lambda _: "ann", hosts="Shop.example:443", origins=["https://App.example/"]
    )
    assert [status(app, host=host) for host in ("shop.example", "192.0.2.1:80", "other.example")] == [
        200,
        200,
        403,
    ]
    for origin in ("http://localhost:8000", "https://app.example"):
        assert status(app, origin=origin) == 200
    for origin in ("http://localhost:9", "http://app.example", "https://app.example.org", "null"):
        assert status(app, origin=origin) == 403


def test_an_allowed_origin_gets_cors_headers(shop, serve, connect):
    page = connect(serve(create_app(shop.agent, token="a-token", origins="https://app.example")), None)
    page.headers["Origin"] = "https://app.example"
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for answer, code in [(page.options("/runs", headers=asked), 200), (page.get("/runs"), 401)]:
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (
            code,
            "https://app.example",
        )


def test_tokens(shop):
    app = create_app(shop.agent, token="right")
    given = [
        "Bearer right",
        "bearer  right",
        "Bearer wrong",
        "Bearer",
        "right",
        "Basic right",
        "Bearer é".encode(),
    ]
    assert [status(app, authorization=each) for each in given] == [200, 200, 401, 401, 401, 401, 401]
    assert [status(app, path) for path in ("/v1/models", "/inbox", "/health", "/openapi.json")] == [
        401,
        401,
        200,
        200,
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"token": ""},
        {"token": {}},
        {"token": "x", "user": print},
        {"hosts": ["shop.example"]},
        {"hosts": "*"},
        {"origins": ["*"]},
        {"origins": ["app.example"]},
        {"deps": {}},
        {"user": 7},
    ],
)
def test_unsafe_or_mistaken_options_are_refused(shop, options):
    with pytest.raises(ConfigError):
        create_app(shop.agent, **options)


def test_a_user_function_may_be_async_blocking_or_broken(shop, serve, connect):
    def blocking(request):
        if request.headers.get("x-user") == "banned":
            raise HTTPException(403, "Banned.")
        if request.headers.get("x-user") == "broken":
            raise KeyError(PRIVATE)
        return {"ann": "ann", "true": True, "blank": ""}.get(request.headers.get("x-user"))

    async def waiting(request):
        return blocking(request)

    for function in (blocking, waiting):
        asking = connect(serve(create_app(shop.agent, user=function)))
        names = ("ann", "nobody", "blank", "banned", "broken", "true")
        answers = [asking.post("/runs", json={"prompt": "pay"}, headers={"x-user": name}) for name in names]
        assert [answer.status_code for answer in answers] == [200, 401, 401, 403, 500, 500]
        assert PRIVATE not in answers[4].text
    assert shop.paid == [("ann", None)] * 2


def test_an_oversized_body_gets_413(shop, serve, connect):
    asking = connect(serve(create_app(shop.agent, max_body_bytes=1000)))
    for path in ("/runs", "/v1/chat/completions", "/ag-ui"):
        assert asking.post(path, content=b" " * 1001).status_code == 413
        assert asking.post(path, content=iter([b" " * 600] * 2)).status_code == 413  # with no length given
    assert asking.post("/runs", content=b'{"prompt": "hi"}'.ljust(1000)).status_code == 200


def test_a_body_that_never_ends_gets_408(shop, serve, monkeypatch):
    monkeypatch.setattr("handspan.server.http.BODY_SECONDS", 0.01)
    port = httpx.URL(serve(create_app(shop.agent))).port
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"POST /runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_overload_gets_429_and_then_passes(shop, serve, connect):
    asking = connect(serve(create_app(shop.agent, max_runs=2)))
    answers = [asking.post("/runs", json={"prompt": "slow", "wait": False}) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [202, 202, 429] and answers[2].headers["retry-after"]
    assert asking.get("/health").status_code == asking.get("/runs").status_code == 200
    shop.release.set()
    until(lambda: asking.post("/runs", json={"prompt": "hi"}).status_code == 200)
    assert len(shop.paid) == 2


def test_open_streams_count_against_the_limit_of_requests(shop, serve, connect):
    asking = connect(serve(Guard(create_app(shop.agent), Access(), max_requests=1)))
    with asking.stream("POST", "/runs", json={"prompt": "slow", "stream": True}):
        assert asking.get("/runs").status_code == 429
    shop.release.set()
    until(lambda: asking.get("/runs").status_code == 200)


def in_fastapi(app):
    host = FastAPI()
    host.middleware("http")(lambda request, call_next: call_next(request))
    host.mount("/api/agent", app)
    return host


@pytest.mark.parametrize("mount", [in_fastapi, lambda app: Starlette(routes=[Mount("/api/agent", app)])])
def test_mounted_under_a_prefix(shop, serve, connect, mount):
    url = serve(mount(create_app(shop.agent, token=TOKENS))) + "/api/agent"
    ann, nobody = connect(url), connect(url, None)
    assert text_of(events(ann.post("/runs", json={"prompt": "pay", "stream": True}))) == "Done: pay"
    assert nobody.get("/openapi.json").json()["servers"] == [{"url": "/api/agent"}]
    assert [nobody.get(path).status_code for path in ("/health", "/runs")] == [200, 401]
    assert ann.get("/nothing").json()["error"]["code"] == "not_found"


@pytest.mark.parametrize("mount", [in_fastapi, lambda app: Starlette(routes=[Mount("/api/agent", app)])])
@pytest.mark.parametrize("cancels", [False, True])
def test_a_mounted_app_holds_up_shutdown_for_a_started_write(shop, mount, cancels):
    order = []

    @contextlib.asynccontextmanager
    async def lifespan(_):
        yield
        order.append(len(shop.paid))

    host = mount(create_app(shop.agent))
    host.router.lifespan_context = lifespan
    with serving(host) as url, client(f"{url}/api/agent") as asking:
        asking.post("/runs", json={"prompt": "slow", "run_id": "r", "wait": False})
        assert shop.entered.wait(60)
        if cancels:
            asking.post("/runs/r/cancel")
        threading.Timer(0.5, shop.release.set).start()
    assert order == [1]


async def test_close_refuses_new_runs_and_waits_for_writes(shop, monkeypatch):
    monkeypatch.setattr(runner, "GRACE_SECONDS", 0)
    app = create_app(shop.agent)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as asking:
        running = asyncio.create_task(asking.post("/runs", json={"prompt": "slow pay"}))
        await asyncio.to_thread(shop.entered.wait, 60)
        closing = asyncio.create_task(app.close())
        await asyncio.wait([closing], timeout=0.1)
        assert (await asking.post("/runs", json={"prompt": "hi"})).status_code == 503
        assert (await asking.get("/health")).status_code == 503 and not closing.done()
        shop.release.set()
        await closing
        assert len(shop.paid) == 1 and (await running).json()["status"] == "cancelled"


@pytest.mark.parametrize("module", ["server", "viewer"])
def test_a_missing_extra_is_named(module):
    code = f"import sys; sys.modules['starlette'] = None; import handspan.{module}"
    assert (
        "extra 'server'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
