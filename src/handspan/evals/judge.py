"""Holds what a run did against what its case expects."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from handspan.evals.suite import Case, Expected
from handspan.tools.values import to_text
from handspan.types.calls import ToolCall

NO_CALL = "(no call)"


def counted(case: Case, calls: Sequence[ToolCall], ignored: frozenset[str]) -> list[ToolCall]:
    """Leave out the calls that are free to make, and invalid ones that the model went on to correct."""
    free = (ignored | case.may_call) - {each.name for each in case.calls or ()}
    wants_invalid = {each.name for each in case.calls or () if each.status == "invalid"}
    last = {call.name: position for position, call in enumerate(calls)}
    return [
        call
        for position, call in enumerate(calls)
        if call.name not in free
        and not (call.status == "invalid" and position < last[call.name] and call.name not in wants_invalid)
    ]


def confusions(expected: Sequence[Expected], calls: Sequence[ToolCall]) -> list[tuple[str, str]]:
    """Pairs of a tool that was wanted and the one that was called in its place."""
    wanted, called = dict.fromkeys(each.name for each in expected), dict.fromkeys(call.name for call in calls)
    missed = [name for name in wanted if name not in called]
    extra = [name for name in called if name not in wanted]
    return list(zip_longest(missed, extra, fillvalue=NO_CALL))


def call_problems(case: Case, calls: Sequence[ToolCall]) -> list[str]:
    expected = case.calls or []
    partner = _pair_up(case, expected, calls)
    missing = [each for position, each in enumerate(expected) if position not in partner.values()]
    spare = [call for position, call in enumerate(calls) if position not in partner]
    problems = []
    for each in missing:
        near = next((call for call in spare if call.name == each.name), None)
        if near:
            spare.remove(near)
        problems.append(f"{each.name}: {_misfit(case, each, near)}" if near else f"did not call {each.name}")
    for name, count in Counter(call.name for call in spare if call.name not in case.may_call).items():
        again = any(each.name == name for each in expected)
        problems.append(f"called {name} {count} more than expected" if again else f"called {name}")
    if case.ordered and not problems:
        rest = iter(calls)
        if not all(any(_misfit(case, each, call) is None for call in rest) for each in expected):
            problems.append(f"called in another order: {', '.join(call.name for call in calls)}")
    return problems


def _misfit(case: Case, expected: Expected, call: ToolCall) -> str | None:
    if call.name != expected.name:
        return "another tool"
    usual = ("ok", "error") if call.name in case.stubs else ("ok",)  # a stub fails only on purpose
    if call.status not in ((expected.status,) if expected.status else usual):
        return f"the call's status was {call.status}: {to_text(call.result):.200}"
    return expected.arguments(call.arguments) if expected.arguments else None


def _pair_up(case: Case, expected: Sequence[Expected], calls: Sequence[ToolCall]) -> dict[int, int]:
    """Give as many expectations as possible a call each, so a loose one never takes a strict one's call."""
    fitting = [
        [at for at, call in enumerate(calls) if _misfit(case, each, call) is None] for each in expected
    ]
    partner: dict[int, int] = {}  # a call's position: its expectation's

    def place(position: int, tried: set[int]) -> bool:
        for at in sorted(fitting[position], key=partner.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in partner or place(partner[at], tried):
                    partner[at] = position
                    return True
        return False

    for position in range(len(expected)):
        place(position, set())
    return partner
