import ast
import contextlib
import math
import operator
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handspan.toolbox._calculator import calculator
from handspan.types.errors import ToolError


def calculate(expression):
    return calculator().execute(None, expression=expression)


RESULTS = {
    "0.1 + 0.2": "0.3",
    "11.0 * 1.15^2": "14.5475",
    "8437 * 0.15": "1265.55",
    "1 / 3 * 3": "1",
    "-2^2": "-4",
    "2**3**2": "512",
    "2^-2": "0.25",
    "2^200": str(2**200),
    "10^40 + 1 - 10^40": "1",
    "1e3 + 1_000": "2000",
    "7 // 2": "3",
    "15% of 8437": "1265.55",
    "15 percent of $8,437": "1265.55",
    "8437 * 15%": "1265.55",
    "200 + 10%": "220",
    "200 - 10% - 10%": "162",
    "20% off 50": "40",
    "10% + 5%": "0.15",
    "100 + 10% of 50": "105",
    "50% of 20% of 30": "3",
    "1000 * (1 + 5%)^2": "1102.5",
    "10 % 3": "1",
    "10%3": "1",
    "10 % -3": "-2",
    "10 mod 4": "2",
    "1,234,567.5 + 1": "1234568.5",
    "sqrt(1,000,000)": "1000",
    "max(100,200)": "200",
    "mean([1, 2, 6])": "3",
    "3 × 4 ÷ 2 − 1 =": "5",
    "（１＋２）x3": "9",
    "5² + √16": "29",
    "2 to the power of 5 divided by 4 squared": "2",
    "2(3 + 4)": "14",
    "Math.sqrt(2.25)": "1.5",
    "round(2.5) + round(-0.125, 2)": "2.87",
    "5! + comb(5, 2) + gcd(12, 18)": "136",
    "cbrt(-27)": "-3",
    "floor(sqrt(2)^2)": "2",
    "log(1000) + ln(e) + log2(8) + log(81, 3)": "11",
    "sin(pi) + cos(pi/2)": "0",
    "sin(30°)": "0.5",
    "degrees(acos(-1))": "180",
    "2/3": "0.666666666666667",
    "sqrt(2)": "1.4142135623731",
    "1.0001^100000": "22015.4560485522",
    "10^20 / 3": "33333333333333333333.333 (rounded)",
    "exp(pi * sqrt(163))": "262537412640768744 (rounded)",
    "exp(10^-400)": "1 (rounded)",
    "exp(-300)": "5.14820022241201e-131",
}


@pytest.mark.parametrize(("expression", "result"), RESULTS.items())
def test_results(expression, result):
    assert calculate(expression) == result


REFUSALS = {
    "(((9**64)**64)**64)**64": "too large",
    "9^9^9^9": "too large",
    "1e999999999": "too large",
    "0.1^5000": "too small",
    "99999999!": "too large",
    "comb(10^9, 10^8)": "too large",
    "9" * 5000: "1,000 digits",
    "1+" * 6000: "characters long",
    "(" * 500: "nested",
    "-" * 500: "nested",
    "1/0": "zero",
    "0^-1": "zero",
    "tan(pi/2)": "zero",
    "sqrt(-1)": "not a real",
    "ln(0)": "above 0",
    "2.5!": "whole number",
    "sqrt(10^700 + 1) - 10^350": "precisely",
    "sin(10^400)": "precisely",
    "1,5 + 1": "comma",
    "0,125": "comma",
    "max(1,000, 2)": "one number or several",
    "15% 200": "unclear",
    "6/2(1+2)": "unclear",
    "$5 + €5": "currencies",
    "lcm(" + ",".join(f"10^990+{n}" for n in range(700)) + ")": "too large",
    "0x10": "hexadecimal",
    "1 000": "Unexpected",
    "1.2.3": "Unexpected",
    "5!!": "Unexpected",
    "5 km": "Unexpected 'km'",
    "__import__('os')": "Unexpected",
    "sqrt(1, 2)": "cannot take 2",
    "": "ends too early",
}


@pytest.mark.parametrize(("expression", "cause"), REFUSALS.items(), ids=lambda text: text[:30])
def test_refusals(expression, cause):
    with pytest.raises(ToolError, match=cause):
        calculate(expression)


def test_it_is_a_read_tool_with_options_and_working_examples():
    tool = calculator(name="maths")
    assert (tool.name, tool.effect, calculator().name) == ("maths", "read", "calculator")
    assert [calculate(**tool.validate(e.arguments)) for e in tool.spec.examples][:2] == ["27.4", "816"]


numbers = st.decimals(-1000, 1000, places=2).map(str)
expressions = st.recursive(
    numbers,
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(" ".join) | inner.map("({})".format),
)
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def exactly(node):
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)](exactly(node.left), exactly(node.right))
    return -exactly(node.operand) if isinstance(node, ast.UnaryOp) else Fraction(str(node.value))


@given(expressions)
def test_it_agrees_with_pythons_grammar_on_fractions(expression):
    try:
        expected = exactly(ast.parse(expression, mode="eval").body)
    except ZeroDivisionError:
        with pytest.raises(ToolError, match="zero"):
            calculate(expression)
        return
    shown = calculate(expression)
    error = abs(Fraction(shown.removesuffix(" (rounded)")) - expected)
    assert error <= abs(expected) / 10**14
    assert not error or len(shown) > 13


@given(
    st.sampled_from(["sqrt", "exp", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "tanh"]),
    st.decimals(-20, 20, places=3),
)
def test_functions_agree_with_the_math_module(name, x):
    try:
        expected = getattr(math, name)(float(x))
    except ValueError:
        with pytest.raises(ToolError):
            calculate(f"{name}({x})")
    else:
        assert float(calculate(f"{name}({x})").split()[0]) == pytest.approx(expected, rel=1e-9)


@given(st.lists(st.sampled_from([*"0129.,+-*/^%!()[ e²√", "of", "pi", "sin(", "max(", "ln("])).map("".join))
def test_any_text_gives_a_number_or_a_refusal(text):
    with contextlib.suppress(ToolError):
        Fraction(calculate(text).removesuffix(" (rounded)"))


async def test_it_can_be_awaited():
    assert await calculator()(expression="15% of 8437") == "1265.55"
    with pytest.raises(ToolError, match="zero"):
        await calculator()(expression="1 / 0")
