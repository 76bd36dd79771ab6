"""The README's two walk-throughs, against the real debuggers. The model replays the README's turns."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples.text_length.agent import get_text_length
from tests.support.wire import Say, Use, WireServer, call

HERE = Path(__file__).parent
README = (HERE / "README.md").read_text("utf-8")
SESSION = re.search(r"```console\n\$ handspan debug.*?\n(.*?)```", README, re.DOTALL)[1]
ANSWER = SESSION.splitlines()[-1]
TURNS = [Say(calls=[Use("get_text_length", {"text": "dog"}, "c00001000")]), ANSWER]


def test_it_counts_characters():
    assert [get_text_length(text) for text in ("dog", "", "hot dog", "狗")] == [3, 0, 7, 1]


def test_the_first_command(shell):
    assert shell.run("handspan run", *TURNS).stdout == f"{ANSWER}\n"
    assert shell.model.requests[1].results == ["3"]


def test_the_session_in_handspan_debug(shell):
    def steady(text):
        """Without what differs between runs: token counts, times and the run's id."""
        return re.sub(r"\d+ in, \d+ out|, [\d.]+ s|[0-9a-f]{24}", "", text)

    typed = "".join(re.findall(r"^\(handspan\) (.*\n)", SESSION, re.MULTILINE))
    done = shell.run("handspan debug", *TURNS, input=typed)
    assert steady(done.stderr + done.stdout) == steady(SESSION)


class Editor:
    """Talks to debugpy in the Debug Adapter Protocol, as VS Code does."""

    def __init__(self, adapter):
        self.adapter, self.sent, self.unread = adapter, 0, []

    def send(self, command, **arguments):
        self.sent += 1
        body = json.dumps({"seq": self.sent, "type": "request", "command": command, "arguments": arguments})
        self.adapter.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self.adapter.stdin.flush()

    def wait(self, key, value):
        while not (found := [message for message in self.unread if message.get(key) == value]):
            length = int(self.adapter.stdout.readline().split()[1])
            self.unread.append(json.loads(self.adapter.stdout.read(length + 2)))
        self.unread.remove(found[0])
        assert found[0].get("success", True), found[0]
        return found[0].get("body")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        return self.wait("request_seq", self.sent)


def test_the_stops_in_an_editors_debugger(shell):
    pytest.importorskip("debugpy")
    launch = json.loads(re.search(r"```json\n(.*?)```", README, re.DOTALL)[1])["configurations"][0]
    launch["program"] = launch["program"].replace("${workspaceFolder}", str(HERE.parents[1]))
    stops = re.findall(r"^\| \d \| `(.+?)`.*? \| (.*) \|$", README, re.MULTILINE)
    assert len(stops) == 4
    command, pipes = (
        [sys.executable, "-m", "debugpy.adapter"],
        dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
    )
    with (
        WireServer(*TURNS) as model,
        subprocess.Popen(command, env=shell.env | model.environment(), **pipes) as adapter,
    ):
        editor = Editor(adapter)
        try:
            editor.ask("initialize", adapterID="debugpy")
            editor.send("launch", **launch, console="internalConsole")
            editor.wait("event", "initialized")
            for path in (HERE / "agent.py", HERE / "watch.py"):
                lines = enumerate(path.read_text("utf-8").splitlines(), 1)
                marked = [{"line": number} for number, line in lines if "# stop" in line]
                editor.ask("setBreakpoints", source={"path": os.fspath(path)}, breakpoints=marked)
            editor.ask("configurationDone")
            for function, facts in stops:
                thread = editor.wait("event", "stopped")["threadId"]
                frame = editor.ask("stackTrace", threadId=thread)["stackFrames"][0]
                assert frame["name"] == function.rpartition(".")[2]
                for expression, value in re.findall(r"`(.+?)` is `(.+?)`", facts):
                    assert (
                        editor.ask("evaluate", expression=expression, frameId=frame["id"])["result"] == value
                    )
                editor.ask("continue", threadId=thread)
            assert editor.wait("event", "exited") == {"exitCode": 0}
        finally:
            editor.send("disconnect", terminateDebuggee=True)


def test_the_eval_passes_a_model_that_does_right(shell):
    turns = [*TURNS, [call("get_text_length", text="hello world")], "11", "Good morning!"]
    shell.run([*shell.shown("handspan eval"), "-j1", "--threshold", "100%"], *turns)
