import json

import pytest
from click.testing import CliRunner

from handspan import Agent, tool
from handspan.cli import main
from handspan.testing import ScriptedModel, call
from tests.support.journals import refunder


@tool(effect="read")
def look_up(order: str) -> str:
    """Find an order."""
    raise KeyError(order)


@pytest.fixture
def runs(sqlite_url):
    inner = refunder(None, [], approver=lambda ctx, by: by == "boss")
    model = ScriptedModel(call("look_up", order="A7"), call("refunds", prompt="Refund A7."), "Sorted.")
    agent = Agent(model, tools=[look_up, inner], store=sqlite_url)
    paused = agent.run_sync("Help \x1b[2J me\nplease", user="ann", conversation="talk", run_id="first-run")
    agent.resume_sync("first-run", user="ann", by="boss", approve=[paused.pending[0].id])
    refunder(sqlite_url, [], approval=True).run_sync("Refund me.", user="bob", run_id="second-run")

    def invoke(*words, code=0):
        done = CliRunner().invoke(main, ["runs", *words], env={"HANDSPAN_STORE": sqlite_url})
        assert done.exit_code == code and "\x1b" not in done.output, done.output
        return done.output

    return invoke


def test_the_list_shows_runs_and_what_waits(runs, sqlite_url):
    _, second, waiting, first = runs().splitlines()
    assert "paused" in second and waiting == '  ? call_1: refund {"amount":5}' and "completed" in first
    for words in (
        ["-u", "ann"],
        ["list", "--status", "COMPLETED"],
        ["--search", "please"],
        ["--after", "second"],
    ):
        assert [each["run_id"] for each in json.loads(runs(*words, "--json"))] == ["first-run"]
    (waiting,) = json.loads(runs("--store", sqlite_url, "--json", "pending"))
    assert waiting["user"] == "bob" and "second-run of bob" in runs("pending")
    assert runs("--store", "memory", "-u", "nobody") == "No runs in <Store memory>.\n"


def test_show_tells_the_whole_run(runs):
    shown = runs("show", "first")
    for text in (
        'look_up {"order":"A7"}',
        "KeyError: 'A7'",
        "approved by boss",
        "refunded",
        "Sorted.",
        "tokens in",
    ):
        assert text in shown
    assert json.loads(runs("show", "first-run", "--json"))["entries"][-1]["status"] == "completed"
    assert "There is no run" in runs("show", "first-run", "--user", "bob", code=1)


def test_last_is_the_newest_run(runs):
    assert runs("show", "last").startswith("Run second-run")
    assert runs("show", "last", "-u", "ann").startswith("Run first-run")


def test_a_mistyped_store_is_named_and_not_made(runs, tmp_path):
    assert "typo" in runs("--store", f"sqlite:///{tmp_path}/typo/runs.db", code=2)
    assert not (tmp_path / "typo").exists()


def test_export_delete_and_prune(runs):
    assert len(json.loads(runs("export", "-u", "ann"))["runs"]) == 2
    assert "Say what to delete" in runs("delete", code=2)
    assert "--user" in runs("delete", "second-run", code=1)
    assert runs("prune", "--days", "0") == "Deleted 2 runs.\n"
    assert runs("delete", "-u", "bob") == "Deleted 1 run.\n"
    assert json.loads(runs("--json")) == []
