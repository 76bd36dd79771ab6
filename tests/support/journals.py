"""Small runs for the tests of stores."""

from handspan import Agent, tool
from handspan.testing import ScriptedModel, call
from handspan.types.entries import Ended, Started
from handspan.types.messages import ToolMessage, UserMessage
from handspan.types.store import RunKey


async def put(store, run_id, user=None, conversation=None, parent=None, *, text="hi", agent="agent", **more):
    """Store a run that began and ended `at` that time, with `status` and any `entries` between."""
    at, status = more.get("at", 1.0), more.get("status", "completed")
    journal = await store.open(RunKey(user, run_id, conversation, parent))
    journal.entries += [Started(UserMessage(text), agent, at=at), *more.get("entries", ())]
    if status != "running":
        journal.entries.append(Ended(status, at=at))
    await journal.close()


async def ids(store, **filters):
    return [info.run_id for info in await store.runs(**filters)]


def refunder(store, paid, before=None, **options):
    """An agent that answers each prompt with one refund, which is appended to `paid`."""

    @tool(**options)
    async def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        return "refunded"

    async def turn(request):
        if isinstance(request.messages[-1], ToolMessage):
            return "done"
        if before:
            await before()
        return call("refund", amount=5)

    return Agent(ScriptedModel(turn, repeat=True), name="refunds", tools=[refund], store=store)
