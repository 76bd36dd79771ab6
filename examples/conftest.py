"""What the tests share: a stand-in for the outside services, and a way to run the commands of a README."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.wire import Say, WireServer

ROOT = Path(__file__).parents[1]
KEYS = {"TAVILY_API_KEY": "tavily-key-for-tests", "ALPHA_VANTAGE_API_KEY": "stocks-key-for-tests"}

# Made-up replies in each service's form, by the start of the path.
REPLIES = {
    "/w/api.php": lambda asked: {"query": {"search": [{"title": asked["srsearch"]}]}},
    "/api/rest_v1/page/summary/": lambda _: {"title": "Tokyo", "extract": "Tokyo is the capital of Japan."},
    "/v1/search": lambda asked: {"results": [{"name": asked["name"], "latitude": 1, "longitude": 2}]},
    "/v1/forecast": lambda _: {
        "current": {
            "time": "2026-03-02T09:00",
            "temperature_2m": 12,
            "weather_code": 61,
            "wind_speed_10m": 20,
        }
    },
    "/search": lambda asked: {
        "answer": "Expect about 120 USD a day: 70 for a hotel, 35 for meals and 15 for trains."
        if "budget" in asked["query"]
        else "Eat at Tsukiji Outer Market, visit Senso-ji, walk through Yanaka and see kabuki in Ginza.",
        "results": [{"url": "https://guide.example/", "content": "A guide."}],
    },
    "/query": lambda asked: {
        "Global Quote": {
            "01. symbol": asked["symbol"],
            "05. price": "351.2",
            "07. latest trading day": "2026-03-02",
        }
    },
}


class Services(ThreadingHTTPServer):
    """Wikipedia, Open-Meteo, Tavily and Alpha Vantage. A path with no reply gets a 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = dict(REPLIES)
        self.seen = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def asked(self, path):
        return [fields for seen, fields in self.seen if seen == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, fields):
        self.server.seen.append((urlsplit(self.path).path, fields))
        reply = next((each for path, each in self.server.replies.items() if self.path.startswith(path)), None)
        self.send_response(200 if reply else 503)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply(fields) if reply else {}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def services(monkeypatch):
    """Load an agent after this, and its tools call the stand-in."""
    with Services() as server:
        monkeypatch.delenv("WEATHER_API_KEY", raising=False)
        for name, value in {"SERVICES_URL": server.url, **KEYS}.items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()


class Shell:
    """Runs commands from the repository's root, with a home of their own and a scripted model server."""

    def __init__(self, readme, home, services):
        self.readme = readme.read_text("utf-8")
        self.env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
        }
        self.env |= {"SERVICES_URL": services.url, "HANDSPAN_MODEL": "openai-chat:scripted", **KEYS}
        self.env |= {"PYTHONUTF8": "1", "AWS_EC2_METADATA_DISABLED": "true"}

    def shown(self, part):
        """The first command in the README that has this text."""
        blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", self.readme, re.MULTILINE | re.DOTALL)
        lines = "".join(blocks).replace("\\\n", "").splitlines()
        return shlex.split(next(line for line in lines if part in line).removeprefix("$ "), comments=True)

    def run(self, command, *turns, input="", code=0):
        """Run a list of words, or the README's command that has this text. The model plays `turns`."""
        words = self.shown(command) if isinstance(command, str) else command
        steps = [Say(calls=turn) if isinstance(turn, list) else turn for turn in turns]
        with WireServer(*steps) as self.model:
            env = self.env | self.model.environment()
            done = subprocess.run(
                ["env", *words], cwd=ROOT, env=env, input=input, capture_output=True, text=True
            )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        assert not self.model.steps, "the model had turns left"
        return done


@pytest.fixture
def shell(request, tmp_path, services):
    return Shell(request.path.with_name("README.md"), tmp_path, services)
