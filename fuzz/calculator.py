"""Any text gives a number or a ToolError, quickly.

pip install atheris && python fuzz/calculator.py -max_total_time=60 -timeout=10
"""

import contextlib
import sys
from fractions import Fraction

import atheris

with atheris.instrument_imports(include=["handspan"]):
    from handspan.toolbox._expression import calculate
    from handspan.types.errors import ToolError

WORDS = [*"0123456789.,+-*/^%!()[] e²√°", "999", "pi", " of ", " off ", " mod ", "//"]
WORDS += [f"{name}(" for name in ("sqrt", "exp", "ln", "log", "tan", "acos", "round", "comb", "lcm", "mean")]


def one_input(data: bytes) -> None:
    for text in (data.decode(errors="replace"), "".join(WORDS[byte % len(WORDS)] for byte in data)):
        with contextlib.suppress(ToolError):
            Fraction(calculate(text).removesuffix(" (rounded)"))


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
