"""An MCP server that misbehaves on request, and starts in milliseconds.

Run as `python mcp_stub.py LOG [quirk...]` for stdio, or use `over_http`. Each message is appended to LOG.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

READ = {"annotations": {"readOnlyHint": True}}
TOOLS = {
    "echo": READ,
    "pid": READ,
    "env": READ,
    "reply": {},  # its arguments are the result
    "crash": {},
    "crash_once": READ,
    "hang": READ,
    "grow": {},
    "files.read/all": {"annotations": {"idempotentHint": True}},
}


class Crash(Exception):
    pass


class Stub:
    def __init__(self, log, quirks=()):
        self.log = log
        self.quirks = quirks
        self.tools = dict(TOOLS)
        self.notices = []

    def answer(self, message):
        with open(self.log, "a") as log:
            log.write(json.dumps({"pid": os.getpid(), **message}) + "\n")
        if "id" not in message or "mute" in self.quirks:
            return None
        params = message.get("params") or {}
        if message["method"] == "initialize":
            info = {"name": "stub", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        elif message["method"] == "tools/list":
            result = self.page(int(params.get("cursor", 0)))
        elif message["method"] == "tools/call":
            result = self.call(params["name"], params.get("arguments", {}))
        else:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No method"}}
        return result and {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def page(self, start):
        names = list(self.tools)[start : start + 4]
        page = {
            "tools": [{"name": each, "inputSchema": {"type": "object"}, **self.tools[each]} for each in names]
        }
        if start + 4 < len(self.tools):
            page["nextCursor"] = str(start + 4)
        elif "circle" in self.quirks:
            page["nextCursor"] = "4"
        return page

    def call(self, name, arguments):
        if name == "crash" or (name == "crash_once" and len(calls(self.log, name)) == 1):
            raise Crash
        if name == "hang":
            return None
        if name == "reply":
            return arguments
        if name == "grow":
            self.tools["grown"] = {}
            self.notices.append({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        value = {"pid": os.getpid(), "env": dict(os.environ)}.get(name, arguments)
        return {"content": [{"type": "text", "text": json.dumps(value)}]}


def messages(log):
    with contextlib.suppress(FileNotFoundError), open(log) as lines:
        return [json.loads(line) for line in lines if line.endswith("\n")]
    return []


def calls(log, name):
    return [
        each for each in messages(log) if each["method"] == "tools/call" and each["params"]["name"] == name
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.headers.append(self.headers)
        if server.token and self.headers["Authorization"] != f"Bearer {server.token}":
            return self.send(401)
        if self.headers["Mcp-Session-Id"] not in (None, server.session):
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            return self.send(server.lost_status, {"jsonrpc": "2.0", "id": None, "error": error})
        try:
            answer = server.stub.answer(message)
        except Crash:
            return server.crash_status and self.send(server.crash_status)
        return self.send(200 if answer else 202, answer)

    def do_GET(self):
        self.send(405)

    def do_DELETE(self):
        self.server.deleted.set()
        self.send(200)

    def send(self, status, value=None):
        body = json.dumps(value).encode() if value else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if value else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def over_http(log):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.stub, server.session, server.headers = Stub(log), uuid.uuid4().hex, []
        server.token, server.crash_status, server.lost_status = None, None, 404
        server.deleted = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def main(log, *quirks):
    if "broken" in quirks:
        sys.exit(f"cannot log in with {os.environ.get('LOGIN')}")
    if "banner" in quirks:
        print(f"Ready with {os.environ.get('LOGIN')}", flush=True)
    if "stubborn" in quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "parent" in quirks:
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)", log], **nowhere)
    stub = Stub(log, quirks)
    for line in sys.stdin:
        try:
            answer = stub.answer(json.loads(line))
        except Crash:
            os._exit(3)
        for message in filter(None, [*stub.notices, answer]):
            print(json.dumps(message), flush=True)
        stub.notices.clear()
    if "stubborn" in quirks:
        time.sleep(100)


if __name__ == "__main__":
    main(*sys.argv[1:])
