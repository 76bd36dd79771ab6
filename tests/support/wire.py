"""A strict, scripted model server on a real socket. It speaks all five wire formats, told apart by path.

    with WireServer(Say(calls=[call("add", a=1, b=2)]), "It is 3.") as server:
        Agent(server.model("anthropic"), tools=[add]).run_sync("1 + 2?")
    assert server.requests[1].results == ["3"]

A request that the real provider would refuse gets a 400, and fails the `with` block.
"""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from handspan.models import get_model
from tests.support.wire_replies import Say, Use, error_body, render
from tests.support.wire_requests import Refused, read_request

__all__ = ["FORMATS", "Bytes", "Fail", "Hangup", "Say", "Use", "WireServer", "call"]

MODELS = {
    "openai-chat": "gpt-4.1",
    "openai": "gpt-5.5",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-3-flash-preview",
    "bedrock": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
}
FORMATS = tuple(MODELS)
KEY = "wire-server-key-0123456789"


def call(name, /, **arguments):
    return Use(name, arguments)


@dataclass
class Fail:
    """An HTTP error in the format's own shape. By default it asks for no wait before a retry."""

    status: int
    message: str = "Scripted failure"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "0"})


@dataclass
class Bytes:
    """A reply exactly as given. A list is sent as that many chunks."""

    body: bytes | list
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Hangup:
    """Close the connection with no reply: at once, or after stalling until the client leaves."""

    stall: bool = False


class WireServer:
    """Each step answers one request. It is text, Say, Fail, Bytes, Hangup, or a function of the request."""

    def __init__(self, *steps, repeat=False):
        self.steps = list(steps)
        self.repeat = repeat  # the last step answers every further request
        self.requests = []
        self.refusals = []
        self.connections = 0
        self.stalled = threading.Event()
        self.client_left = threading.Event()
        self._lock = threading.Lock()
        self._sockets = []

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        assert not self.refusals, self.refusals

    def model(self, provider="openai-chat", name=None, api_key=KEY):
        spec = f"{provider}:{name or MODELS.get(provider, 'some-model')}"
        return get_model(spec, base_url=self.url, api_key=api_key)

    def environment(self):
        """Variables that send the five formats' models here when they are named by a string."""
        urls = "OPENAI_BASE_URL ANTHROPIC_BASE_URL GOOGLE_GEMINI_BASE_URL AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
        keys = "OPENAI_API_KEY ANTHROPIC_API_KEY GEMINI_API_KEY AWS_BEARER_TOKEN_BEDROCK"
        return dict.fromkeys(urls.split(), self.url) | dict.fromkeys(keys.split(), KEY)

    def _next(self, request):
        with self._lock:
            self.requests.append(request)
            if not self.steps:
                raise Refused(f"request {len(self.requests)} is past the end of the script")
            step = self.steps[0] if self.repeat and len(self.steps) == 1 else self.steps.pop(0)
            number = len(self.requests)
        step = step(request) if callable(step) else step
        return Say(step) if isinstance(step, str) else step, number


class _Http(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # a whole reply leaves in one piece

    def log_message(self, *_):
        pass

    def handle(self):
        script = self.server.script
        with script._lock:
            script.connections += 1
            script._sockets.append(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()

    def finish(self):
        with contextlib.suppress(ConnectionError):
            super().finish()

    def do_POST(self):
        script = self.server.script
        raw = self.rfile.read(int(self.headers["content-length"]))
        try:
            request = read_request(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
            step, number = script._next(request)
        except (Refused, LookupError, TypeError, ValueError) as refusal:
            script.refusals.append(f"{self.path}: {refusal!r}")
            return self._send(Bytes(json.dumps({"error": {"message": "Refused"}}).encode(), status=400))
        if isinstance(step, Hangup):
            return self._hang_up(step.stall)
        if isinstance(step, Fail):
            body = error_body(request.format, step.status, step.message)
            step = Bytes(json.dumps(body).encode(), status=step.status, headers=step.headers)
        elif isinstance(step, Say):
            step = Bytes(*render(request, step, number))
        return self._send(step)

    def _hang_up(self, stall):
        self.close_connection = True
        if stall:
            self.server.script.stalled.set()
            with contextlib.suppress(ConnectionError):
                self.rfile.read(1)
            self.server.script.client_left.set()

    def _send(self, reply):
        self.send_response(reply.status)
        for name, value in {"Content-Type": reply.content_type, **reply.headers}.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in reply.body:
            self.wfile.flush()
            if isinstance(chunk, threading.Event):
                if not chunk.wait(30):
                    self.server.script.refusals.append("the event that a reply waited for was never set")
            elif chunk in ("drop", "stall"):
                self._hang_up(chunk == "stall")
                return
            elif chunk:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")
