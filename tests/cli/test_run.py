import json
import os
import shlex
import signal
import threading

import pytest

from tests.support.wire import Fail, Say, WireServer, call


def test_a_pipe_gets_the_answer_alone_and_stderr_the_calls(handspan):
    script = [Say("Let me check.", [call("calculator", expression="15% of 8437")]), Say("wrong", cut="drop")]
    with WireServer(*script, "1265.55\x1b[2J") as server:
        handspan.use(server)
        code, out, err = handspan("run", "-t", "calculator", input="\ufeffWhat is 15% of 8437?\r\n")
    assert (code, out) == (0, "1265.55\\x1b[2J\n")
    assert err == '→ calculator {"expression":"15% of 8437"}\n← calculator: 1265.55\n'
    assert server.requests[0].body["messages"] == [{"role": "user", "content": "What is 15% of 8437?"}]


def test_json_holds_the_result_and_dotenv_is_read(handspan):
    with WireServer("Hello.") as server:
        lines = [f"{name}={value}" for name, value in server.environment().items()]
        (handspan.folder / ".env").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
        code, out, _ = handspan("run", "-m", "openai-chat:m", "--json", "Hi")
    result = json.loads(out)
    assert (code, result["status"], result["output"]) == (0, "completed", "Hello.")
    assert {"run_id", "messages", "tool_calls", "pending", "usage"} <= result.keys()


def test_exit_codes_tell_a_failure_from_a_limit(handspan):
    with WireServer(Fail(400, "No."), Say("", [call("calculator", expression="1")]), "Enough.") as server:
        handspan.use(server)
        code, out, err = handspan("run", "--json", "Hi")
        assert (code, json.loads(out)["status"]) == (1, "failed") and "No." in err
        assert handspan("run", "-a", "shop.py:short", "-t", "calculator", "Hi")[:2] == (3, "Enough.\n")


def test_with_no_terminal_it_pauses_and_prints_the_command_that_resumes(handspan):
    with WireServer(Say("", [call("refund", amount=5)]), "Refunded.") as server:
        handspan.use(server)
        code, out, err = handspan(
            "run", "-t", "shop.py:refund", "-u", "ann", "-c", "c", "--deps", "shop:deps", "Go"
        )
        assert (code, out) == (4, "") and '"amount": 5' in err
        assert not (handspan.folder / "ledger").exists()
        for _ in range(2):
            assert handspan(*shlex.split(err.splitlines()[-1])[1:])[:2] == (0, "Refunded.\n")
    assert (handspan.folder / "ledger").read_text() == "5 ann/c\n"
    [database] = handspan.folder.rglob("runs.db")
    assert database.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("answer", "paid"), [("y", True), ("", False)])
def test_at_a_terminal_it_asks(handspan, answer, paid):
    keyboard, terminal = os.openpty()
    with WireServer(Say("", [call("refund", amount=5)]), "Done.") as server:
        handspan.use(server)
        process = handspan.start("run", "-t", "shop.py:refund", "Go", stdin=terminal)
        os.write(keyboard, f"{answer}\n".encode())
        out, err = process.communicate(timeout=60)
    os.close(keyboard), os.close(terminal)
    assert out.strip() == "Done." and '"amount": 5' in err and "Approve?" in err
    assert (handspan.folder / "ledger").exists() == paid


def test_ctrl_c_ends_a_run_cleanly(handspan):
    asked, release = threading.Event(), threading.Event()
    with WireServer(lambda request: asked.set() or Say("Thinking hard", hold=release)) as server:
        handspan.use(server)
        process = handspan.start("run", "Hi", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
        release.set()
    assert process.returncode == 130 and err.endswith("Cancelled.\n") and "Traceback" not in err
    assert "cancelled" in handspan("runs", "list")[1]


def test_chat_keeps_the_conversation_and_survives_a_failure(handspan):
    with WireServer("One.", Fail(400, "No."), "Three.") as server:
        handspan.use(server)
        code, out, _ = handspan("chat", input="a\r\n\r\nb\nc\nEXIT\nd\n")
    assert (code, out) == (1, "One.\nThree.\n") and "One." in server.requests[2].texts


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "-m", "anthropic:claude-haiku-4-5", "Hi"], "ANTHROPIC_API_KEY"),
        (["run", "-m", "antropic:claude", "Hi"], "anthropic"),
        (["run", "-a", "missing.yaml", "Hi"], "missing.yaml"),
        (["run", "-a", "shop.py:nothing", "Hi"], "nothing"),
        (["run", "-a", "shop.py:deps", "Hi"], "not an Agent"),
        (["run", "-t", "calculater", "Hi"], "calculator"),
        (["run", "-m", "local:missing.gguf", "Hi"], "missing.gguf"),
        (["run"], "no prompt"),
        (["resume", "--store", "memory", "nope"], "no run"),
    ],
)
def test_a_mistake_gets_one_clear_line(handspan, words, cause):
    code, out, err = handspan(*words)
    assert code in (1, 2) and out == "" and len(err.splitlines()) == 1 and cause in err


def test_tools_are_listed_and_called_with_no_key(handspan):
    [row] = json.loads(
        handspan("tools", "-m", "anthropic:claude-haiku-4-5", "-t", "shop.py:refund", "--json")[1]
    )
    assert list(row) == ["name", "description", "schema", "effect"] and list(row["schema"]["properties"]) == [
        "amount"
    ]
    assert handspan("tools", "call", "calculator", '{"expression": "0.1 + 0.2"}')[:2] == (0, "0.3\n")
    code, _, err = handspan("tools", "-t", "shop.py:refund", "call", "refund", '{"amount": 1}')
    assert code == 1 and "--yes" in err
    assert handspan("tools", "call", "-t", "shop.py:refund", "-y", "refund", '{"amount": 1}')[:2] == (
        0,
        "paid\n",
    )
