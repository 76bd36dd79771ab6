"""The desk's assistant. No tool takes a user or a ticket: both come from the application, in the context."""

import functools
import os
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from desk import Desk, Row
from pydantic import Field

from handspan import Agent, Context, Limits, Settings, ToolError, tool

INSTRUCTIONS = """\
You help with one support ticket, the current one. Get facts from your tools, and never make them up.
If a call is denied, say that you cannot access that. Be brief, and write plain text."""


@dataclass(frozen=True)
class Binding:
    """The deps of a run: the database, and the one ticket that the run is about."""

    desk: Desk
    ticket_id: int | None


def bind(desk: Desk, user: str | None, conversation: str | None) -> Binding:
    """A conversation is named after its ticket. The name grants nothing: each tool checks at each call."""
    named = re.fullmatch(r"ticket-([0-9]{1,18})", conversation or "")
    return Binding(desk, int(named[1]) if named else None)


def current_ticket(ctx: Context[Binding]) -> Row | None:
    return ctx.deps and ctx.deps.desk.ticket(ctx.user, ctx.deps.ticket_id)


def may_view(ctx: Context[Binding]) -> bool:
    return current_ticket(ctx) is not None


@tool(effect="read", authorize=may_view, untrusted=True)
def ticket_facts(ctx: Context[Binding]) -> dict:
    """Return the current ticket's subject, status, priority, department, sentiment and tags.
    Use it for questions about the ticket itself, not for its messages."""
    ticket = current_ticket(ctx)
    facts = {name: ticket[name] for name in ("subject", "status", "priority", "department", "sentiment")}
    return facts | {"tags": ticket["tags"].split()}


@tool(effect="read", authorize=may_view, untrusted=True, examples={"What did they write last?": {"count": 1}})
def ticket_messages(ctx: Context[Binding], count: Annotated[int, Field(ge=1, le=5)] = 3) -> list[dict]:
    """Return the current ticket's latest messages, oldest first, each with its role and body.
    Use it to sum up or to draft a reply, not for other tickets.

    Args:
        count: How many messages.
    """
    return ctx.deps.desk.messages(ctx.deps.ticket_id, count)


@tool(effect="read", authorize=may_view, untrusted=True)
def search_tickets(ctx: Context[Binding], query: Annotated[str, Field(max_length=200)]) -> list[dict]:
    """Search the customer's other tickets. Returns the id, subject and status of up to five.
    Use it for earlier problems, not for the current ticket.

    Args:
        query: A few keywords.
    """
    return ctx.deps.desk.search(current_ticket(ctx)["customer"], query, other_than=ctx.deps.ticket_id)


@tool(effect="read", authorize=may_view, examples={"Where is order C55?": {"order_id": "C55"}})
def lookup_order(ctx: Context[Binding], order_id: str) -> dict:
    """Look up one of the customer's orders. Returns its item, status, and the dollars paid and refunded.
    Use it for questions about an order. It does not refund.

    Args:
        order_id: Such as C55.
    """
    order = ctx.deps.desk.order(current_ticket(ctx)["customer"], order_id)
    if order is None:  # someone else's order looks the same as none
        raise ToolError("This customer has no such order.")
    dollars = {name: f"{order[name] / 100:.2f}" for name in ("paid", "refunded")}
    return {"item": order["item"], "status": order["status"]} | dollars


def may_refund(ctx: Context[Binding]) -> bool:
    """Runs before a manager is asked, and again after they approve."""
    ticket = current_ticket(ctx)
    order = ticket and ctx.deps.desk.order(ticket["customer"], ctx.arguments["order_id"])
    return order is not None and ctx.arguments["amount"] * 100 <= order["paid"] - order["refunded"]


def is_another_manager(ctx: Context[Binding], by: str | None) -> bool:
    """Nobody approves a refund that they asked for, or that they would get."""
    ticket = current_ticket(ctx)
    return ticket is not None and by not in (ctx.user, ticket["customer"]) and ctx.deps.desk.is_manager(by)


@tool(authorize=may_refund, approval=True, approver=is_another_manager)
def refund(
    ctx: Context[Binding], order_id: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]
) -> str:
    """Pay back money on an order, once a manager approves. Returns a confirmation.
    Use it only when the user asks for a refund, and never for more than is left of the order.

    Args:
        order_id: Such as C55.
        amount: In dollars.
    """
    customer = current_ticket(ctx)["customer"]
    # A payment service would take the same key, and so pay once however often it is asked.
    if not ctx.deps.desk.refund(customer, order_id, int(amount * 100), ctx.idempotency_key):
        raise ToolError("Less than that is left to refund on this order.")
    return f"Refunded ${amount:.2f} on order {order_id}."


agent = Agent(
    os.environ.get("HANDSPAN_MODEL") or "local",
    name="support_desk",
    instructions=INSTRUCTIONS,
    tools=[ticket_facts, ticket_messages, search_tickets, lookup_order, refund],
    limits=Limits(steps=3),
    settings=Settings(max_tokens=5000),
)


def sample_deps(user: str | None, conversation: str | None) -> Binding:
    """For `--deps` and the eval: the sample tickets, in memory."""
    return bind(_sample_desk(), user, conversation)


@functools.cache
def _sample_desk() -> Desk:
    desk = Desk()
    desk.add_samples()
    return desk
