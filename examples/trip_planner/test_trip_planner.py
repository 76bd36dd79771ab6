import runpy
import socket
from pathlib import Path

import pytest

from handspan.testing import ScriptedModel, call
from tests.support import wire
from tests.support.collector import Collector

ARGUMENTS = {
    "essential_info": {"destination": "Tokyo"},
    "budget_basics": {"destination": "Tokyo", "days": 5},
    "local_flavor": {"destination": "Tokyo", "interests": "food and culture"},
}
CALLS = [wire.call(name, **arguments) for name, arguments in ARGUMENTS.items()]


def load(model):
    """The agent, as the environment now is."""
    return runpy.run_path(str(Path(__file__).with_name("agent.py")))["agent"].replace(model=model)


def plan(answer="# Tokyo"):
    model = ScriptedModel([call(name, **arguments) for name, arguments in ARGUMENTS.items()], answer)
    result = load(model).run_sync("Tokyo, 5 days, food and culture")
    assert [each.status for each in result.tool_calls] == ["ok"] * 3
    return result


def results():
    return [each.result for each in plan().tool_calls]


def test_each_tool_asks_its_services(services):
    essentials, budget, flavor = results()
    assert "capital of Japan" in essentials and "wikipedia.org/wiki/Tokyo" in essentials
    assert "light rain, 12.0 °C" in essentials
    assert "120 USD" in budget and "Tsukiji" in flavor
    assert "General" not in essentials + budget + flavor
    experiences, costs = sorted(asked["query"] for asked in services.asked("/search"))
    assert "Tokyo" in costs and "5 days" in costs
    assert "Tokyo" in experiences and "food and culture" in experiences


@pytest.mark.parametrize("text", ["sushi  and\nramen " * 100, "寿司" * 500])
@pytest.mark.parametrize("has_answer", [True, False])
def test_a_search_is_compacted_to_400_characters(services, text, has_answer):
    hits = [{"url": "https://guide.example/", "content": text}] * 3
    services.replies["/search"] = lambda _: {"answer": text if has_answer else None, "results": hits}
    for found in results()[1:]:
        assert 350 < len(found) <= 400 and "\n" not in found


def test_with_no_key_the_searches_give_general_advice(services, monkeypatch):
    monkeypatch.delenv("TAVILY_API_KEY")
    essentials, budget, flavor = results()
    assert "General" not in essentials
    assert budget.startswith("General advice") and flavor.startswith("General advice")
    assert services.asked("/search") == []


@pytest.mark.parametrize(
    ("down", "left"), [("/w/api.php", "light rain"), ("/v1/forecast", "capital of Japan")]
)
def test_one_service_that_is_down_does_not_take_the_other_along(services, down, left):
    del services.replies[down]
    essentials = results()[0]
    assert left in essentials and essentials.count("General advice") == 1


@pytest.mark.parametrize(
    "reply", [None, [], {"results": []}, {"results": [{"url": "https://guide.example/"}]}]
)
def test_a_reply_with_nothing_in_it_gives_general_advice(services, reply):
    services.replies = {"/": lambda _: reply}
    assert [found.count("General advice") for found in results()] == [2, 1, 1]


def test_with_no_connection_all_advice_is_general(services, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SERVICES_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert [found.count("General advice") for found in results()] == [2, 1, 1]


def test_a_model_that_calls_one_tool_is_told_to_call_the_others(services):
    order = ["local_flavor", "essential_info", "budget_basics"]
    model = ScriptedModel(*[call(name, **ARGUMENTS[name]) for name in order], "# Tokyo")
    load(model).run_sync("Tokyo, 5 days, food and culture")
    assert [request.settings.tool_choice for request in model.requests] == ["auto", *order[1:], "auto"]


def test_a_plan_stays_under_1000_words(services):
    line = "- Walk to the market.\n"
    assert plan(line * 199).output == line * 199
    for long in (line * 200, line * 5000, "word " * 1000):
        cut = plan(long).output
        assert 900 < len(cut.split()) < 1000 and cut.endswith("to keep it short.*")
    assert plan(line * 200).output.splitlines()[-3] == line.strip()


@pytest.mark.parametrize("destination", ["phoenix", "arize"])
def test_the_trace_has_the_helpers_under_their_tools(shell, destination):
    with Collector() as collector:
        shell.env[f"{destination.upper()}_COLLECTOR_ENDPOINT"] = collector.url
        shell.env |= {"ARIZE_SPACE_ID": "space", "ARIZE_API_KEY": "arize-key-for-tests"}
        shell.run(f"HANDSPAN_TRACE={destination}", CALLS, "# Tokyo")
    root = collector.tree()
    tools = [span for span in root.children if span.kind == "TOOL"]
    assert root["agent.name"] == "trip_planner"
    assert {tool["tool.name"]: sorted(span.name for span in tool.children) for tool in tools} == {
        "essential_info": ["weather", "wiki_summary"],
        "budget_basics": ["search_api"],
        "local_flavor": ["search_api"],
    }
    assert shell.env["TAVILY_API_KEY"].encode() not in collector.raw()


def test_the_first_command_prints_the_plan_and_stores_the_helpers_for_the_viewer(shell):
    assert shell.run("handspan run", CALLS, "# Tokyo").stdout == "# Tokyo\n"
    stored = shell.run(["handspan", "runs", "export"]).stdout
    assert all(f'"{name}"' in stored for name in ("wiki_summary", "weather", "search_api"))


def test_the_eval_passes_a_model_that_does_right(shell):
    oslo = [
        wire.call("essential_info", destination="Oslo"),
        wire.call("budget_basics", destination="Oslo", days=3),
        wire.call("local_flavor", destination="Oslo", interests="museums"),
    ]
    turns = [CALLS, "# Tokyo\n120 USD a day.", oslo, "The budget is general advice.", "Enjoy it!"]
    shell.run([*shell.shown("handspan eval"), "-j1", "--threshold", "100%"], *turns)
