"""Reads arithmetic as people and models write it. What could mean two things is refused."""

import inspect
import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from handspan.toolbox._arithmetic import Arithmetic, whole
from handspan.types.errors import ToolError

MAX_CHARS = 10_000
MAX_DEPTH = 50

_HALF = Fraction(1, 2)
_FUNCTIONS: dict[str, Callable[..., Fraction | int]] = {
    "sqrt": lambda a, x: a.power(x, _HALF),
    "cbrt": lambda a, x: a.power(x, Fraction(1, 3)),
    "pow": Arithmetic.power,
    "exp": Arithmetic.exp,
    "ln": Arithmetic.ln,
    "log": Arithmetic.log,
    "log10": lambda a, x: a.log(x),
    "log2": lambda a, x: a.log(x, Fraction(2)),
    "sin": Arithmetic.sin,
    "cos": Arithmetic.cos,
    "tan": lambda a, x: a.divide(a.sin(x), a.cos(x)),
    "asin": Arithmetic.asin,
    "acos": lambda a, x: a.add(a.pi() / 2, -a.asin(x)),
    "atan": Arithmetic.atan,
    "sinh": lambda a, x: a.add(a.exp(x), -a.exp(-x)) / 2,
    "cosh": lambda a, x: (a.exp(x) + a.exp(-x)) / 2,
    "tanh": lambda a, x: a.add(a.exp(2 * x), Fraction(-1)) / (a.exp(2 * x) + 1),
    "radians": lambda a, x: x * a.pi() / 180,
    "degrees": lambda a, x: x / a.pi() * 180,
    "abs": lambda a, x: abs(x),
    "round": Arithmetic.round,
    "floor": Arithmetic.floor,
    "ceil": lambda a, x: -a.floor(-x),
    "mod": Arithmetic.modulo,
    "min": lambda a, x, *rest: min((x, *rest)),
    "max": lambda a, x, *rest: max((x, *rest)),
    "sum": lambda a, x, *rest: reduce(a.add, rest, x),
    "mean": lambda a, x, *rest: reduce(a.add, rest, x) / (1 + len(rest)),
    "factorial": Arithmetic.factorial,
    "comb": lambda a, n, k: a.count(math.comb, n, k),
    "perm": lambda a, n, k: a.count(math.perm, n, k),
    "gcd": lambda a, x, *rest: math.gcd(whole(x), *map(whole, rest)),
    "lcm": lambda a, x, *rest: reduce(a.lcm, rest, x),
}
_CONSTANTS: dict[str, Callable[[Arithmetic], Fraction]] = {
    "pi": Arithmetic.pi,
    "e": lambda a: a.exp(Fraction(1)),
}
_SYNONYMS = {
    **dict.fromkeys(("×", "·", "⋅", "x", "times"), "*"),
    **dict.fromkeys(("−", "–", "minus"), "-"),
    **dict.fromkeys(("deg", "degree"), "°"),
    **dict.fromkeys(("avg", "average"), "mean"),
    "**": "^",
    "÷": "/",
    "plus": "+",
    "percent": "%",
    "π": "pi",
    "[": "(",
    "]": ")",
}
_PHRASES = {"to the power of": "^", "divided by": "/", "multiplied by": "*", "squared": "^2", "cubed": "^3"}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_DIGITS = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_NUMBER = re.compile(_DIGITS)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9]|,[0-9])(?:\.[0-9]+)?")
_TOKEN = re.compile(rf"\s*({_DIGITS}|log10\b|log2\b|[a-z]+|\*\*|//|!!|\S|$)")


class _Term(NamedTuple):
    value: Fraction
    is_percentage: bool = False


def calculate(expression: str) -> str:
    if len(expression) > MAX_CHARS:
        raise ToolError(f"The expression is over {MAX_CHARS:,} characters long.")
    text = expression.translate(_FULL_WIDTH).lower().replace("math.", "")
    text = re.sub("|".join(_PHRASES), lambda phrase: f"{_PHRASES[phrase[0]]} ", text)
    text = re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda run: f"^({run[0].translate(_SUPERSCRIPTS)})", text)
    if len(set(re.findall("[$€£¥₹]", text))) > 1:
        raise ToolError("The amounts are in different currencies. Convert them to one first.")
    if re.search(r"(?<![0-9.,])0x[0-9a-f]", text):
        raise ToolError("Write hexadecimal numbers in decimal, and products with *.")
    if re.search("[0-9]{1001}", text.replace(",", "").replace("_", "")):
        raise ToolError("A number is over 1,000 digits long.")
    return _Parser(re.sub("[$€£¥₹]", " ", text).strip().rstrip("=? ")).result()


class _Parser:
    """Recursive descent that calculates as it reads. Each method binds tighter than the one before."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.math = Arithmetic()
        self.depth = 0
        self.in_list = False  # commas separate arguments here, so they cannot also group digits
        self.move(0)

    def move(self, position: int) -> None:
        match = _TOKEN.match(self.text, position)
        assert match
        self.token = _SYNONYMS.get(match[1], match[1])
        self.start, self.end = match.span(1)

    def take(self, *tokens: str) -> str | None:
        if (token := self.token) not in tokens:
            return None
        self.move(self.end)
        return token

    def expect(self, token: str) -> None:
        if self.take(token) is None:
            raise self.unexpected()

    def unexpected(self) -> ToolError:
        if not self.token:
            return ToolError("The expression ends too early. Write one such as (2 + 3) * 4.")
        if self.token == ",":
            return ToolError("A comma is unclear here. Write numbers as 1234.5, without commas.")
        found = self.text[self.start : self.end][:30]
        hint = f" Use only numbers, pi, e and {', '.join(_FUNCTIONS)}." if found.isalpha() else ""
        return ToolError(f"Unexpected {found!r} at character {self.start + 1}.{hint}")

    def result(self) -> str:
        value = self.sum().value
        self.expect("")
        return self.math.show(value)

    def sum(self) -> _Term:
        left = self.product()
        while sign := self.take("+", "-"):
            right = self.product()
            change = right.value if sign == "+" else -right.value
            if right.is_percentage and not left.is_percentage:  # 200 + 10% is 220
                change *= left.value
            left = _Term(self.math.add(left.value, change), left.is_percentage and right.is_percentage)
        return left

    def product(self) -> _Term:
        left, operator = self.share(), None
        while True:
            if self.token in ("(", "√", *_CONSTANTS, *_FUNCTIONS) and self.token != "mod":
                if operator not in (None, "*"):
                    raise ToolError("A division before an implied product is unclear. Write the * out.")
                operator = "*"
            elif not (operator := self.take("*", "/", "//", "%", "mod")):
                return left
            a, b = left.value, self.share().value
            if operator == "*":
                left = _Term(self.math.keep(a * b))
            elif operator in ("/", "//"):
                quotient = self.math.divide(a, b)
                left = _Term(quotient if operator == "/" else self.math.floor(quotient))
            else:
                left = _Term(self.math.modulo(a, b))

    def share(self) -> _Term:
        left = self.signed()
        while left.is_percentage and (word := self.take("of", "off")):
            if word == "off":
                self.take("of")
            right = self.signed()
            part = left.value if word == "of" else 1 - left.value
            left = _Term(self.math.keep(part * right.value), right.is_percentage and word == "of")
        return left

    def signed(self) -> _Term:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ToolError(f"The expression is nested over {MAX_DEPTH} levels deep.")
        if prefix := self.take("+", "-", "√"):
            term = self.signed()
            if prefix == "-":
                term = _Term(-term.value, term.is_percentage)
            elif prefix == "√":
                term = _Term(self.math.power(term.value, _HALF))
        else:
            term = self.suffixed()
            if self.take("^"):
                term = _Term(self.math.power(term.value, self.signed().value))
        self.depth -= 1
        return term

    def suffixed(self) -> _Term:
        term = self.atom()
        if self.take("!"):
            return _Term(self.math.factorial(term.value))
        if not self.text.startswith("degrees(", self.start) and self.take("°", "degrees"):
            return _Term(self.math.keep(term.value * self.math.pi() / 180))
        if self.token == "%" and not self.at_modulo():
            self.take("%")
            return _Term(self.math.keep(term.value / 100), True)
        return term

    def at_modulo(self) -> bool:
        """Tell 10 % 3 and 10 % -3 from 10% - 3 and 10% of 3."""
        spaced, rest = self.text[self.start - 1].isspace(), self.text[self.end :]
        operand = re.match(r"\s*(?!(?:of|off|x|times|plus|minus|mod)(?![a-z]))[0-9a-z.(\[√π]", rest)
        if operand and (self.end - self.start > 1 or (rest[0].isspace() and not spaced)):
            raise ToolError("The % is unclear. Write 15% of 200 for a share, or 15 mod 200 for a remainder.")
        return bool(operand or (spaced and re.match(r"\s+-\S", rest)))

    def atom(self) -> _Term:
        if self.take("("):
            outer, self.in_list = self.in_list, False
            term = self.sum()
            self.in_list = outer
            self.expect(")")
            return term
        if name := self.take(*_CONSTANTS):
            return _Term(_CONSTANTS[name](self.math))
        if name := self.take(*_FUNCTIONS):
            return _Term(self.call(name))
        if not _NUMBER.fullmatch(digits := self.token):
            raise self.unexpected()
        grouped = _GROUPED.match(self.text, self.start)
        if grouped and not self.in_list:
            digits, self.end = grouped[0], grouped.end()
        elif grouped and (",0" in grouped[0] or ", " in self.text):
            raise ToolError(f"{grouped[0]} could be one number or several. Write numbers without commas.")
        self.move(self.end)
        return _Term(self.math.number(digits.replace(",", "").replace("_", "")))

    def call(self, name: str) -> Fraction:
        function = _FUNCTIONS[name]
        signature = inspect.signature(function)
        outer, self.in_list = self.in_list, len(signature.parameters) > 2
        self.expect("(")
        listed = self.in_list and self.text[self.start : self.end] == "[" and self.take("(")
        arguments = [self.sum().value]
        while self.take(","):
            arguments.append(self.sum().value)
        if listed:
            self.expect(")")
        self.expect(")")
        self.in_list = outer
        try:
            signature.bind(self.math, *arguments)
        except TypeError:
            raise ToolError(f"{name} cannot take {len(arguments)} numbers.") from None
        return self.math.keep(Fraction(function(self.math, *arguments)))
