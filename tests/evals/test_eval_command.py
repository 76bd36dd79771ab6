import json

import pytest
from click.testing import CliRunner

from handspan.cli import main
from tests.support.wire import Say, WireServer, call

CASES = """\
agent: agent.yaml
cases:
  - prompt: What is 6 times 7?
    calls: [{calculator: {expression: 6*7}}]
    answer: 42
  - prompt: "Hello \\e[31m"
    calls: []
"""


@pytest.fixture
def handspan(tmp_path, monkeypatch):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/agent.yaml").write_text("model: openai-chat:keen\ntools: [calculator]\n")
    (tmp_path / "suite/evals.yaml").write_text(CASES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    keen = [Say("", [call("calculator", expression="6*7")]), "It is 42."]
    with WireServer(*keen * 3, "Hello.") as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield lambda *words: CliRunner().invoke(main, ["eval", "suite/evals.yaml", "-j", "1", *words])
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("words", "code"), [([], 0), (["--threshold", "50%"], 0), (["--threshold", "0.6"], 1)]
)
def test_the_threshold_decides_the_exit_code(handspan, words, code):
    done = handspan(*words)
    assert done.exit_code == code
    assert "accuracy 50.0% (1 of 2 runs)" in done.stdout
    assert "(no call) → calculator: 1" in done.stdout
    assert "Hello \\x1b[31m" in done.stdout


def test_two_models_are_compared(handspan):
    data = json.loads(handspan("-m", "openai-chat:keen", "-m", "openai-chat:calm", "--json").stdout)
    assert {each["label"]: each["accuracy"] for each in data["reports"]} == {
        "openai-chat:keen": 0.5,
        "openai-chat:calm": 1.0,
    }
    assert data["reports"][0]["input_tokens"] > 0
    assert data["comparisons"][0]["difference"] == 0.5


def test_a_missing_key_stops_the_eval_with_one_message(handspan, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    done = handspan("-m", "groq:any")
    assert done.exit_code == 1
    assert done.stderr.count("Error: ") == 1
    assert "GROQ_API_KEY" in done.stderr


def test_a_mistake_in_the_last_version_shows_before_the_first_runs(handspan, tmp_path):
    (tmp_path / "other.yaml").write_text("calculater: Sums.")
    done = handspan("--descriptions", "other.yaml")
    assert done.exit_code == 2
    assert "other.yaml, line 1: the agent has no tool 'calculater'" in done.stderr
    assert "accuracy 50.0%" in handspan().stdout  # none of the script was used up
