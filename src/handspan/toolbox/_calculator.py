"""The calculator tool."""

from typing import Any, Unpack

from handspan.sources.direct import DirectTool
from handspan.tools.base import Options
from handspan.types.context import Context


class _Calculator(DirectTool):
    name = "calculator"
    description = (
        "Work out an arithmetic expression and return the number. Use it for any calculation, "
        "but not for algebra, dates or facts."
    )
    schema = {
        "type": "object",
        "properties": {
            "expression": {
                "type": "string",
                "description": "Numbers with + - * / ^ ( ), percentages (8% of 50), and functions such as "
                "sqrt, round, ln, log (base 10), sin (radians). No units or variables.",
            }
        },
        "required": ["expression"],
        "additionalProperties": False,
    }
    examples = {
        "How much is 7% of 320, plus 5?": {"expression": "7% of 320 + 5"},
        "What is 48 times 17?": {"expression": "48 * 17"},
        "Divide the square root of 90 by 2 cubed.": {"expression": "sqrt(90) / 2^3"},
    }
    effect = "read"
    takes_context = False

    def execute(self, ctx: Context[Any], /, expression: str) -> str:
        from handspan.toolbox._expression import calculate

        return calculate(expression)


def calculator(**options: Unpack[Options]) -> DirectTool:
    """A tool for exact decimal arithmetic. It takes the options of `@tool`."""
    return _Calculator().configure(**options)
