import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handspan import tool
from handspan.sources.selection import Offer, Selection, safe_names
from handspan.types.errors import ConfigError

OFFERS = [
    Offer(tool(lambda: 1, name="pets.list", effect="read"), ["GET /pets"], ["tag:Pets", "method:GET"]),
    Offer(tool(lambda: 1, name="pets.add"), ["POST /pets"], ["tag:Pets", "method:POST"]),
    Offer(tool(lambda: 1, name="refund"), ["POST /refunds"], ["method:POST"]),
]


def chosen(**given):
    return {each.name: each for each in Selection(**given).apply(OFFERS)}


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ({"include": "pets.list"}, ["pets_list"]),
        ({"include": ["pets_*"]}, ["pets_list", "pets_add"]),
        ({"include": ["tag:pets"], "exclude": ["method:post"]}, ["pets_list"]),
        ({"include": ["POST /*"], "exclude": ["Pets"]}, ["refund"]),
        ({"include": []}, []),
        ({"include": ["refund"], "prefix": "shop"}, ["shop_refund"]),
        ({"include": ["shop-refund"], "prefix": "shop-"}, ["shop-refund"]),
    ],
)
def test_choosing(selection, names):
    assert list(chosen(**selection)) == names


def test_options_for_all_and_for_one():
    overrides = {"refund": {"timeout": 1}, "method:post": {"timeout": 2, "approval": True}}
    tools = chosen(options={"timeout": 3, "cache": True, "retries": 1}, overrides=overrides, trusted=False)
    assert [(each.timeout, each.approval, each.cache, each.retries) for each in tools.values()] == [
        (3, None, True, 1),
        (2, True, False, 0),
        (1, True, False, 0),
    ]
    assert all(each.untrusted for each in tools.values()) and not OFFERS[0].tool.untrusted


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({"exclude": ["refnd"]}, "Did you mean 'refund'"),
        ({"overrides": {"refnd": {}}}, "Did you mean 'refund'"),
        ({"overrides": {"refund": {"aproval": True}}}, "Did you mean 'approval'"),
        ({"overrides": {"refund": {"retries": 1}}}, "at most once"),
        ({"options": {"name": "x"}}, "one tool only"),
    ],
)
def test_mistakes(selection, words):
    with pytest.raises(ConfigError, match=words):
        chosen(**selection)


@given(st.lists(st.text("ab_2. é", max_size=4) | st.text(max_size=80) | st.just("x" * 64)))
def test_names_are_safe_and_distinct_and_good_ones_are_kept(wanted):
    names = safe_names(wanted)
    is_safe = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}").fullmatch
    assert len(set(names)) == len(wanted) and all(map(is_safe, names))
    assert all(names[wanted.index(name)] == name for name in wanted if is_safe(name))
