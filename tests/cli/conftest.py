import os
import subprocess
import sys

import pytest

TOOLS = '''
from pathlib import Path
from handspan import Agent, Context, Limits, tool

@tool(approval=True)
def refund(ctx: Context, amount: int) -> str:
    """Refund an amount."""
    with Path("ledger").open("a") as ledger:
        print(amount, ctx.deps, file=ledger)
    return "paid"

def deps(user, conversation):
    return f"{user}/{conversation}"

short = Agent("openai-chat:m", tools=[lambda: 1], limits=Limits(steps=1))
'''


class Command:
    """The real command, in a folder and a home of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: os.environ[name] for name in ("PATH", "LANG", "SYSTEMROOT") if name in os.environ}
        self.env["HOME"] = str(folder)
        (folder / "shop.py").write_text(TOOLS)

    def use(self, server):
        self.env.update(server.environment(), HANDSPAN_MODEL="openai-chat:m")

    def start(self, *words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "handspan", *words]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes | options)

    def __call__(self, *words, input=""):
        process = self.start(*words)
        out, err = process.communicate(input, timeout=60)
        assert "Traceback" not in err
        return process.returncode, out, err


@pytest.fixture
def handspan(tmp_path):
    return Command(tmp_path)
