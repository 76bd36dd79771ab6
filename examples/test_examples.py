"""What holds for every example."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
AGENTS = sorted(HERE.glob("*/agent.*"))


@pytest.mark.parametrize("agent", AGENTS, ids=lambda path: path.parent.name)
def test_it_passes_lint_with_no_key_and_writes_nothing(agent, shell, services, tmp_path):
    shell.env = {name: shell.env[name] for name in ("PATH", "HOME", "SERVICES_URL")}
    done = shell.run(["handspan", "lint", "--strict", "-a", str(agent)])
    assert "0 errors, 0 warnings" in done.stdout
    assert services.seen == [] and list(tmp_path.iterdir()) == []
    assert f"]({agent.parent.name})" in shell.readme


def test_they_use_only_the_public_interface():
    public = {"events", "middleware", "sources", "toolbox", "tracing", "testing", "server", "evals", "stores"}
    code = "".join(path.read_text("utf-8") for path in HERE.glob("*/*.py"))
    assert set(re.findall(r"(?:from|import) handspan\.([\w.]+)", code)) <= public


def test_the_paths_in_the_readmes_exist():
    readmes = "".join(path.read_text("utf-8") for path in HERE.glob("**/README.md"))
    paths = set(re.findall(r"\bexamples/[\w/]+\.(?:py|yaml)", readmes))
    assert len(paths) > len(AGENTS)
    assert [path for path in paths if not (HERE.parent / path).exists()] == []
