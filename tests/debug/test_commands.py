import json
import subprocess
import sys

import pytest

DEBUG = "debug -a desk.py Go"


def test_stepping_shows_and_edits(desk):
    commands = [
        "step",
        "set id=8",
        "s",
        "print",
        'result {"status": "late"}',
        "s",
        "result 99",
        "messages",
        "c",
    ]
    done = desk(DEBUG, "\ufeff" + "\r\n\r\n".join(commands))
    assert (done.returncode, done.stdout) == (0, '{"status":"late"} 99 refunded\n')
    assert desk.ran() == ["order 8", "refund 5"]
    assert '[2] → order {"id":7} (id call_1)' in done.stderr
    assert 'system: Be brief.\nuser: Go\nassistant:\n  → order {"id":7} (id call_1)' in done.stderr


def test_a_breakpoint_in_a_sub_agent_keeps_its_edit_through_an_approval(desk):
    done = desk(f"{DEBUG} -b ref* -b typo", 'args {"amount": 2}\nc\nyes\nc\n', APPROVAL="1")
    assert done.returncode == 0
    assert desk.ran() == ["order 7", "refund 2"]
    assert "No call matched the breakpoint typo." in done.stderr


def test_a_script_that_runs_out_approves_nothing(desk):
    done = desk(DEBUG, APPROVAL="1")
    assert (done.returncode, desk.ran()) == (4, ["order 7"])
    assert "handspan resume" in done.stderr and "Your edit" not in done.stderr


def test_a_pause_says_that_an_edit_is_not_kept(desk):
    done = desk(f"{DEBUG} -b refund", "set amount=2\nc\n", APPROVAL="1")
    assert done.returncode == 4 and "Your edit of refund ends here" in done.stderr


@pytest.mark.parametrize(("typed", "code"), [("quit", 130), ("reslut skip\nc", 2), ("args {bad\nc", 2)])
def test_quitting_or_a_mistake_in_a_script_stops_before_the_write(desk, typed, code):
    done = desk(f"{DEBUG} -b refund", typed)
    assert (done.returncode, desk.ran()) == (code, ["order 7"])
    assert "Traceback" not in done.stderr
    assert "cancelled" in desk("replay last").stderr


def test_a_write_is_recorded_when_one_quits_after_it(desk):
    assert desk(f"{DEBUG} -b refund", "s\nq").returncode == 130
    assert "← refund (ok" in desk("replay last").stderr


def test_pdb_opens_inside_a_blocking_and_an_async_tool(desk):
    done = desk(DEBUG, "s\npdb\nn\n!status = 'edited'\nc\ns\npdb\nn\nn\nn\np count * 1000\nc\nc\n")
    assert "3000" in done.stdout
    assert done.stdout.endswith('{"status":"edited"} 3 refunded\n')


def test_text_from_a_tool_stays_text_and_secrets_stay_hidden(desk):
    done = desk(
        f"{DEBUG} -b order",
        "s\np\nm\nc",
        STATUS="\x1b[2J\u202e a-long-secret-value",
        MY_KEY="a-long-secret-value",
    )
    assert not any(text in done.stderr + done.stdout for text in ("\x1b", "\u202e", "a-long-secret"))


def test_replay_plays_stops_and_compares(desk):
    run_id = json.loads(desk("run -a desk.py -u ann --json Go").stdout)["run_id"]
    desk.ran()
    played = desk(f"replay {run_id[:8]}")
    assert (played.returncode, played.stdout, desk.ran()) == (0, '{"status":"shipped"} 3 refunded\n', [])

    stopped = desk("replay last --stop 2", "print\n")
    assert (stopped.returncode, stopped.stdout) == (0, "")
    assert '"status": "shipped"' in stopped.stderr and "[3]" not in stopped.stderr

    assert desk("replay last --live -a desk.py").returncode == 0
    changed = desk("replay last --live -a desk.py --json", STATUS="lost")
    assert changed.returncode == 1
    assert [each["today"]["result"] for each in json.loads(changed.stdout)["differences"]] == [
        {"status": "lost"}
    ]
    assert desk.ran() == ["order 7", "order 7"]

    for wrong, says in [
        ("replay nope", "no run 'nope'"),
        ("replay last -u bob", "no run"),
        ("replay last --store sqlite:///typo.db", "no store at"),
        ("ui --store sqlite:///typo.db", "no store at"),
        ("replay last --live", "-a AGENT"),
        ("replay last --stop 99", "9 steps"),
        ("replay last -a desk.py --export desk.py", "exists already"),
        (
            "replay last -a desk.py --export t.py --ignore order --ignore stock --ignore refund",
            "check nothing",
        ),
    ]:
        done = desk(wrong)
        assert done.returncode and says in done.stderr and "Traceback" not in done.stderr


def test_an_exported_test_passes_until_a_tool_changes(desk):
    desk("run -a desk.py Refund {it} '''\\")
    assert desk("replay last -a desk.py --export tests/test_refund.py").returncode == 0
    for stored in desk.folder.glob("runs.db*"):
        stored.is_file() and stored.unlink()
    desk.ran()

    def run_pytest(**variables):
        environment = desk.environment | variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-q"]
        return subprocess.run(
            command, cwd=desk.folder / "tests", env=environment, capture_output=True, text=True
        )

    assert "1 passed" in run_pytest().stdout
    assert '+ "status": "lost"' in run_pytest(STATUS="lost").stdout
    assert desk.ran() == ["order 7", "order 7"]
