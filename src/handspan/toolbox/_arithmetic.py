"""Numbers for the calculator: exact fractions, and 300 digits where no fraction will do."""

import functools
import math
import time
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from fractions import Fraction

from handspan.types.errors import ToolError

MAX_DIGITS = 1000  # of any value, on either side of the point
MAX_SECONDS = 1.0
SHOWN_DIGITS = 15  # of a result whose digits never end

_LARGEST = 10**MAX_DIGITS
_EXACT_BITS = 13_000  # a longer fraction is rounded
_WORKING = Context(prec=300)
_NOISE = Fraction(1, 10**250)  # a relative difference below this comes from rounding
_ORDINARY = 10**60  # between this and its inverse, real differences are far above the noise

_OUT_OF_RANGE = f"A number is too large or too small: the limit is {MAX_DIGITS:,} digits."
_IMPRECISE = "The result cannot be worked out precisely. Simplify the expression."


class Arithmetic:
    """The operations of one calculation. It remembers whether anything was rounded."""

    def __init__(self) -> None:
        self._rounded = False
        self._extreme = False
        self._deadline = time.thread_time() + MAX_SECONDS

    def keep(self, value: Fraction) -> Fraction:
        """Hold a new value to the limits."""
        if time.thread_time() > self._deadline:
            raise ToolError("The calculation takes too long. Split it into parts.")
        if size := max(abs(value), 1 / abs(value)) if value else 0:
            if size >= _LARGEST:
                raise ToolError(_OUT_OF_RANGE)
            self._extreme |= size > _ORDINARY
        if value.denominator.bit_length() > _EXACT_BITS:
            self._rounded, value = True, Fraction(_decimal(value))
        if self._rounded:  # so that sqrt(2)^2 is 2 again, and its floor is not 1
            short = Fraction(_decimal(value, 100))
            if abs(value - short) <= abs(value) * _NOISE:
                return short
        return value

    def number(self, text: str) -> Fraction:
        if abs(int(text.partition("e")[2] or 0)) > MAX_DIGITS:
            raise ToolError(_OUT_OF_RANGE)
        return self.keep(Fraction(text))

    def add(self, a: Fraction, b: Fraction) -> Fraction:
        return self._remains(a + b, a)

    def divide(self, a: Fraction, b: Fraction) -> Fraction:
        if not b:
            raise ToolError("Division by zero is undefined.")
        return self.keep(a / b)

    def modulo(self, a: Fraction, b: Fraction) -> Fraction:
        return self.add(a, -b * self.floor(self.divide(a, b)))

    def floor(self, x: Fraction) -> Fraction:
        if x.denominator == 1 or abs(x) > _ORDINARY:
            self._need_precision()
        return Fraction(math.floor(x))

    def round(self, x: Fraction, places: Fraction = Fraction(0)) -> Fraction:
        """Round halves away from zero, as on paper."""
        scale = self.power(Fraction(10), Fraction(whole(places)))
        return self.floor(abs(x) * scale + Fraction(1, 2)) / scale * (-1 if x < 0 else 1)

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if not base:
            return self.divide(Fraction(1), base) if exponent < 0 else Fraction(exponent == 0)
        if base < 0:
            if exponent.denominator % 2 == 0 or (self._rounded and exponent.denominator > _ORDINARY):
                raise ToolError("The result is not a real number.")
            return self.power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        bits = max(base.numerator, base.denominator).bit_length() - 1
        if exponent.denominator == 1 and bits * abs(exponent) <= _EXACT_BITS:
            return self.keep(base**exponent.numerator)
        if exponent == Fraction(1, 2):
            root = Fraction(math.isqrt(base.numerator), math.isqrt(base.denominator))
            return root if root * root == base else self._approximate(Decimal.sqrt, base)
        return self.exp(self.ln(base) * exponent)

    def exp(self, x: Fraction) -> Fraction:
        if abs(x) > MAX_DIGITS * math.log(10):
            raise ToolError(_OUT_OF_RANGE)
        return self._approximate(Decimal.exp, x) if x else Fraction(1)

    def ln(self, x: Fraction) -> Fraction:
        if x <= 0:
            raise ToolError("A logarithm needs a number above 0.")
        if abs(x - 1) < Fraction(1, 10**150):  # here ln(x) is x - 1, which rounding x would lose
            self._rounded |= x != 1
            return self._remains(x - 1, x)
        return self._approximate(Decimal.ln, x)

    def log(self, x: Fraction, base: Fraction = Fraction(10)) -> Fraction:
        return self.divide(self.ln(x), self.ln(base))

    def pi(self) -> Fraction:
        self._rounded = True
        return Fraction(_pi())

    def sin(self, x: Fraction) -> Fraction:
        if abs(x) > _ORDINARY:
            raise ToolError(_IMPRECISE)
        half_turns = round(x / self.pi())
        rest = self._remains(x - half_turns * self.pi(), x)
        return self._approximate(_sin, -rest if half_turns % 2 else rest)

    def cos(self, x: Fraction) -> Fraction:
        return self.sin(self.add(self.pi() / 2, -x))

    def atan(self, x: Fraction) -> Fraction:
        return self._approximate(_atan, x)

    def asin(self, x: Fraction) -> Fraction:
        if abs(x) > 1:
            raise ToolError("asin and acos need a number from -1 to 1.")
        return 2 * self.atan(x / (1 + self.power(1 - x * x, Fraction(1, 2))))

    def lcm(self, a: Fraction, b: Fraction) -> Fraction:
        return self.keep(Fraction(math.lcm(whole(a), whole(b))))

    def factorial(self, x: Fraction) -> Fraction:
        return self.count(math.perm, x, x)

    def count(self, ways: Callable[[int, int], int], n: Fraction, k: Fraction) -> Fraction:
        if n < 0 or k < 0:
            raise ToolError("Factorials and counts need numbers from 0 up.")
        factors = min(k, n - k) if ways is math.comb else k
        if k <= n and factors * whole(n).bit_length() > 4 * _EXACT_BITS:
            raise ToolError(_OUT_OF_RANGE)
        return self.keep(Fraction(ways(whole(n), whole(k))))

    def show(self, value: Fraction) -> str:
        """Write every digit if they end. A rounded number that could pass for exact says so."""
        exact = _decimal(value, 50 if self._rounded else MAX_DIGITS)
        ends = Fraction(exact) == value and not (self._rounded and self._extreme)
        if ends and (value.denominator == 1 or len(exact.as_tuple().digits) <= 50):
            return f"{exact:f}"
        # Money stays right to the cent, however large the sum.
        digits = max(SHOWN_DIGITS, exact.adjusted() + 4) if exact.adjusted() < 30 else SHOWN_DIGITS
        shown = _decimal(value, digits).normalize(_WORKING)
        text = f"{shown:f}" if -10 < shown.adjusted() < 30 else f"{shown:e}"
        goes_on = len(shown.as_tuple().digits) > SHOWN_DIGITS - 3 and len(text.partition(".")[2]) > 5
        return text if goes_on else f"{text} (rounded)"

    def _approximate(self, function: Callable[[Decimal], Decimal], x: Fraction) -> Fraction:
        self._rounded = True
        with localcontext(_WORKING):
            return self.keep(Fraction(function(_decimal(x))))

    def _remains(self, difference: Fraction, of: Fraction) -> Fraction:
        """What is left when two numbers cancel: nothing, if it is only their rounding."""
        if self._rounded and abs(difference) < abs(of) * _NOISE:
            self._need_precision()
            return Fraction(0)
        return self.keep(difference)

    def _need_precision(self) -> None:
        if self._rounded and self._extreme:
            raise ToolError(_IMPRECISE)


def whole(x: Fraction) -> int:
    if x.denominator != 1:
        raise ToolError(f"A whole number is needed, not {_decimal(x, SHOWN_DIGITS)}.")
    return x.numerator


def _decimal(x: Fraction, digits: int = _WORKING.prec) -> Decimal:
    return Context(prec=digits).divide(x.numerator, x.denominator)


def _sin(x: Decimal) -> Decimal:
    total, term, n = Decimal(0), x, 1
    while total + term != total:
        total, term, n = total + term, -term * x * x / ((n + 1) * (n + 2)), n + 2
    return total


def _atan(x: Decimal) -> Decimal:
    if abs(x) * 100 > 1:  # halve the angle until the series is short
        return 2 * _atan(x / (1 + (1 + x * x).sqrt()))
    total, power, n = Decimal(0), x, 1
    while total + power / n != total:
        total, power, n = total + power / n, -power * x * x, n + 2
    return total


@functools.cache
def _pi() -> Decimal:
    with localcontext(_WORKING):
        return 4 * _atan(Decimal(1))
