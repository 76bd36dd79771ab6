import os
import subprocess
import sys

import pytest

DESK = """
import asyncio, os
from handspan import Agent, Limits, tool
from handspan.testing import ScriptedModel, call

def ran(*what):
    with open("ran", "a") as file:
        print(*what, file=file)

@tool(effect="read", timeout=float(os.environ.get("TIMEOUT", 60)))
def order(id: int):
    status = os.environ.get("STATUS", "shipped")
    if os.environ.get("STOP_IN") == "order":
        breakpoint()
    ran("order", id)
    return {"status": status}

@tool(effect="read", timeout=float(os.environ.get("TIMEOUT", 60)))
async def stock(sku: str):
    count = len(sku)
    if os.environ.get("STOP_IN") == "stock":
        breakpoint()
    await asyncio.sleep(0.01)
    return count

@tool(approval=bool(os.environ.get("APPROVAL")))
def refund(amount: int):
    ran("refund", amount)
    return "refunded"

def told(request):
    return " ".join(message.content for message in request.messages if hasattr(message, "call_id"))

billing = Agent(ScriptedModel(call("refund", amount=5), told), name="billing", tools=[refund])
script = [call("order", id=7), call("stock", sku="abc")], call("billing", prompt="Refund 5"), told
agent = Agent(ScriptedModel(*script), instructions="Be brief.", tools=[order, stock, billing])
"""


class Desk:
    """A folder with an agent and a store, to run the command in."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"HANDSPAN_STORE": f"sqlite:///{folder}/runs.db"}
        self.environment.pop("PYTHONBREAKPOINT", None)
        (folder / "desk.py").write_text(DESK)

    def __call__(self, command, typed="", **variables):
        return subprocess.run(
            [sys.executable, "-m", "handspan", *command.split()],
            input=typed,
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            encoding="utf-8",
        )

    def ran(self):
        """What the tools have done since the last look."""
        path = self.folder / "ran"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
