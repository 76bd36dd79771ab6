import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from handspan import Agent, Tool, tool
from handspan.cli import main
from handspan.lint import lint
from handspan.sources import openapi, searchable
from handspan.sync import wait


def labelled(name):
    return yaml.safe_load(Path(__file__).with_name(name).read_text(encoding="utf-8"))


LABELLED = labelled("descriptions.yaml")
GOOD = "Track a parcel. Returns its carrier and delivery date. Use it when one is late. Not for refunds."


class Given(Tool):
    def __init__(self, name="track", description=GOOD, **attributes):
        vars(self).update({"name": name, "description": description, "effect": "read"} | attributes)

    async def invoke(self, ctx):
        raise AssertionError("The linter runs no tool.")


def findings(*tools, rule=None):
    found = wait(lint(Agent("anthropic:needs-no-key", tools=tools)))
    assert all(each.message and each.fix for each in found)
    return [each for each in found if rule in (None, each.rule)]


def fails(name, description):
    return any(each.level == "error" for each in findings(Given(name, description)))


@pytest.mark.parametrize(("name", "description"), LABELLED["complete"] + LABELLED["clear"])
def test_a_clear_description_passes_in_any_words(name, description):
    assert not fails(name, description)


def test_vague_descriptions_fail_in_any_words():
    passed = [description for name, description in LABELLED["vague"] if not fails(name, description)]
    assert len(passed) <= 2, passed  # marketing talk can pass for substance
    assert all(findings(Given(*each)) for each in LABELLED["vague"])


def test_the_rates_in_the_docs_hold_on_descriptions_that_were_not_tuned_on():
    unseen = labelled("unseen.yaml")
    failed = {kind: sum(fails(*each) for each in rows) for kind, rows in unseen.items()}
    assert failed == {"complete": 0, "clear": 2, "vague": 18}


@pytest.mark.parametrize(
    ("cut", "rules"),
    [
        ("", []),
        ("Returns its carrier and delivery date.", ["output"]),
        ("Use it when one is late.", ["when"]),
        ("Not for refunds.", ["when-not"]),
    ],
)
def test_each_unmet_rule_is_named(cut, rules):
    description = GOOD.replace("a parcel", "a parcel from warehouse to doorstep").replace(cut, "")
    assert [each.rule for each in findings(Given(description=description))] == rules


def test_undescribed_parameters_are_listed():
    properties = {
        "order": {"type": "string"},
        "blank": {"description": " "},
        "told": {"description": "A day."},
        "referred": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]},
        "endless": {"$ref": "#/$defs/Tree"},
    }
    tree = {"properties": {"child": {"$ref": "#/$defs/Tree"}}}
    found = findings(
        Given(schema={"properties": properties, "$defs": {"Place": {"description": "A town."}, "Tree": tree}})
    )
    assert [each.rule for each in found] == ["input", "parameter"]
    assert found[1].message == "No description for: order, blank, endless."


@pytest.mark.parametrize(
    ("attributes", "level", "words"),
    [
        ({"schema": {"type": "array", "items": {}}}, "error", "root is 'array'"),
        ({"schema": {"properties": {"a": {"type": "text"}}}}, "error", "not valid JSON Schema"),
        ({"schema": {"properties": {"a": {"$ref": "#/$defs/Gone"}}}}, "error", "not valid JSON Schema"),
        ({"schema": {"properties": {}, "required": ["ghost"]}}, "error", "ghost"),
        (
            {
                "schema": {
                    "$schema": "http://json-schema.org/draft-07/schema#",
                    "properties": {"a": {"items": [{}]}},
                }
            },
            "error",
            "older draft",
        ),
        ({"schema": {"oneOf": [{"properties": {"a": {}}}]}}, "warning", "oneOf at the root"),
        ({"schema": {"properties": {"ids[]": {}}}}, "warning", "ids[]"),
        ({"schema": {"properties": {"a": {"type": "array"}}}}, "warning", "without items"),
        ({"name": "parcel.track"}, "warning", "parcel_track_"),
    ],
)
def test_what_a_provider_would_refuse(attributes, level, words):
    [found] = findings(Given(**attributes), rule="schema")
    assert found.level == level
    assert words in found.message


@pytest.mark.parametrize(
    ("one", "other", "level"),
    [
        (("a", GOOD), ("b", GOOD.upper()), "error"),
        (
            ("get_order", "Get an order by its id."),
            ("fetch_order", "Fetch the order with this number."),
            "warning",
        ),
        (
            ("search_docs", "Search the product documentation for matching articles."),
            ("find_articles", "Find matching articles in the product documentation."),
            "warning",
        ),
        (("stock_a", "查询商品在仓库的库存数量"), ("stock_b", "获取商品在仓库的库存数量"), "warning"),
        (
            ("get_order", "Get an order by id."),
            ("fetch_order", "Fetch an order by id, if get_order fails."),
            None,
        ),
        (
            ("create_order", "Create an order by its id."),
            ("delete_order", "Delete an order by its id."),
            None,
        ),
        (
            ("get_customer", "Get a customer's profile."),
            ("find_client", "Find a client's profile."),
            "warning",
        ),
        (("get_order", "Get an order by its id."), ("get_invoice", "Get an invoice by its id."), None),
    ],
)
def test_tools_that_a_model_would_confuse(one, other, level):
    found = findings(Given(*one), Given(*other), rule="lookalike")
    assert [(each.tool, each.level) for each in found] == [(other[0], level)] * bool(level)
    assert all(one[0] in each.message for each in found)


@pytest.mark.parametrize(
    ("name", "description", "effect", "flagged"),
    [
        ("getOrder", "", "write", True),
        ("customer_lookup", "", "write", True),
        ("refund_status", "Looks up a refund.", "write", True),
        ("balance", "Returns the balance of an account.", "write", True),
        ("return_item", "Return an item to the shop.", "write", False),
        ("get_order", "", "read", False),
        ("get_or_create_user", "", "write", False),
        ("find_duplicates", "Find duplicates and delete them.", "write", False),
        ("mark_read", "", "write", False),
        ("list_item", "Publish an item for sale.", "write", False),
        ("check_in", "", "write", False),
        ("delete_user", "", "read", True),
    ],
)
def test_effects_that_disagree_with_the_words(name, description, effect, flagged):
    assert bool(findings(Given(name, description, effect=effect), rule="effect")) is flagged


def test_a_function_declared_write_on_purpose_is_left_alone():
    def get_ticket():
        """Get the next ticket."""

    assert findings(get_ticket, rule="effect")
    assert not findings(tool(get_ticket, effect="write"), rule="effect")


def test_tools_behind_a_search_and_in_sub_agents_are_checked():
    billing = Agent("anthropic:x", name="billing", tools=[Given("invoice", "")]).as_tool(description=GOOD)
    found = findings(searchable([Given("hidden", ""), billing]))
    assert [each.tool for each in found] == ["hidden", "billing/invoice"]


def test_more_tools_than_a_request_may_hold():
    tools = [Given(f"tool_{number}") for number in range(129)]
    assert findings(*tools, rule="count")
    assert not findings(searchable(tools), rule="count")


@given(st.text(min_size=1), st.text())
def test_any_name_and_description_get_a_verdict(name, description):
    assert {each.tool for each in findings(Given(name, description, effect="write"))} <= {name}


def test_a_real_service_has_no_schema_errors(shared):
    tools = openapi(shared / "data/openapi/netlify.yaml")
    found = findings(*tools)
    assert {"what", "parameter", "count"} <= {each.rule for each in found}
    assert not [each for each in found if each.rule == "schema" and each.level == "error"]


def run(*words):
    return CliRunner().invoke(main, ["lint", *words])


def test_the_toolbox_passes_even_strictly():
    done = run("--strict")
    assert (done.exit_code, done.stdout) == (0, "Checked 6 tools of the toolbox: 0 errors, 0 warnings.\n")


def test_the_command_fails_on_errors_and_when_strict_on_warnings(tmp_path):
    (tmp_path / "linted.py").write_text(
        'def product(): "Query product info"\ndef add(): "Add two whole numbers and return their sum."'
    )
    vague, brief = (f"{tmp_path}/linted.py:{name}" for name in ("product", "add"))
    assert [
        run("-t", vague).exit_code,
        run("-t", brief).exit_code,
        run("-t", brief, "--strict").exit_code,
    ] == [1, 0, 1]
    assert "Fix: Say what the tool does" in run("-t", vague).stdout
    first = json.loads(run("-t", vague, "--json").stdout)[0]
    assert list(first) == ["tool", "level", "rule", "message", "fix"]
    assert (first["tool"], first["level"], first["rule"]) == ("product", "error", "what")


def test_a_tool_that_cannot_be_built_is_a_finding(tmp_path):
    (tmp_path / "unbuilt.py").write_text("from handspan import tool\n@tool(retries=1)\ndef pay(): pass")
    done = run("-t", f"{tmp_path}/unbuilt.py:pay", "--json")
    assert (done.exit_code, json.loads(done.stdout)[0]["rule"]) == (1, "definition")
    assert run(f"{tmp_path}/missing.yaml").exit_code == 2
