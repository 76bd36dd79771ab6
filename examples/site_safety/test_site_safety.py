import json

import pytest

from examples.site_safety.agent import agent
from tests.support.wire import MODELS, Fail, call

LONDON = [call("weather", city="London"), call("calculator", expression="15% of 250")]
TWO_CITIES = [call("weather", city="Tokyo"), call("weather", city="Paris")]
APP = ["python", "examples/site_safety/agent.py"]


@pytest.mark.parametrize(
    ("activity", "conditions", "level", "hazards"),
    [
        ("painting", "sunny", "low", []),
        ("painting", "Light rain", "medium", ["rain"]),
        ("painting", "STRONG WINDS", "medium", ["strong wind"]),
        ("Roofing", "clear sky, wind 20 kph", "medium", []),
        ("roofing", "drizzle", "high", ["rain"]),
        ("crane lift", "heavy rain and strong wind", "critical", ["rain", "strong wind"]),
        ("crane lift", "clear, wind 45 km/h", "high", ["strong wind"]),
        ("crane lift", "clear, gusts of 25mph", "high", ["strong wind"]),
        ("crane lift", '{"conditions": "overcast", "wind_kph": 52.5}', "high", ["strong wind"]),
        ("painting", "sunny, strong northerly winds", "medium", ["strong wind"]),
        ("painting", "dry, but the wind is very strong", "medium", ["strong wind"]),
        ("painting", "dry, wind 40,5 kilometres per hour", "medium", ["strong wind"]),
        ("painting", "dry terrain, no rain, not windy", "low", []),
        ("painting", "no wind, but rain", "medium", ["rain"]),
        ("surveying", "thunderstorm", "critical", ["storm"]),
        ("painting from a ladder", "sunny", "medium", []),
        ("juggling", "sunny", "medium", []),
        ("painting", "大雨", "medium", []),
    ],
)
async def test_the_level_follows_the_work_and_the_weather(activity, conditions, level, hazards):
    done = await agent.call_tool("risk_assessment", {"activity": activity, "weather_conditions": conditions})
    assert (done.result["level"], done.result["weather_hazards"]) == (level, hazards)
    assert len(done.result["recommendations"]) >= 2 + len(hazards)


@pytest.mark.parametrize(
    "arguments", [{"activity": "roofing"}, {"activity": "", "weather_conditions": "dry"}]
)
async def test_the_hand_written_schema_is_enforced(arguments):
    assert (await agent.call_tool("risk_assessment", arguments)).status == "invalid"


def test_a_query_prints_the_answer_and_the_tools(shell):
    done = shell.run("15% of 250", LONDON, "Light rain, and 37.5.")
    assert done.stdout == "Light rain, and 37.5.\nTools used: weather, calculator\n"
    weather, share = shell.model.requests[1].results
    assert "light rain" in weather and "37.5" in share


def test_on_bedrock_two_cities_are_two_calls_at_a_temperature_of_a_tenth(shell, services):
    done = shell.run("bedrock:", TWO_CITIES, "Rain in both.")
    assert done.stdout.endswith("Tools used: weather, weather\n")
    assert sorted(asked["name"] for asked in services.asked("/v1/search")) == ["Paris", "Tokyo"]
    assert json.loads(shell.model.requests[0].raw)["inferenceConfig"]["temperature"] == 0.1
    assert agent.limits.steps == 10


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_it_runs_on_other_providers(shell, provider):
    words = [*APP, "-m", f"{provider}:{MODELS[provider]}", "--query", "CAT?"]
    shell.run(words, [call("stock_price", symbol="CAT")], "351.2")
    assert "351.2" in shell.model.requests[1].results[0]


def test_the_chat_remembers_and_outlasts_failures(shell, services):
    services.replies.clear()
    turns = [LONDON, "No weather\x1b[2J.", Fail(400), "Yes."]
    done = shell.run("# a chat", *turns, input="London?\n\nAnd now?\nSure?\nexit\nNot asked.\n")
    assert "Tools used: weather (error), calculator" in done.stdout and "\x1b" not in done.stdout
    assert "Yes.\nTools used: none" in done.stdout and done.stderr.startswith("Error: ")
    assert "London?" in shell.model.requests[-1].texts


def test_a_failure_is_a_message_and_an_exit_code(shell):
    assert "Error: " in shell.run([*APP, "--query", "Hi"], Fail(401), code=1).stderr
    assert "nowhere" in shell.run([*APP, "-m", "nowhere:model"], code=2).stderr


def test_the_eval_passes_a_model_that_does_right(shell):
    roofing = call("risk_assessment", activity="roofing", weather_conditions="heavy rain, strong wind")
    turns = [LONDON, "Rain; 37.5.", TWO_CITIES, "Rain.", [roofing], "Critical."]
    turns += [[call("stock_price", symbol="CAT")], "351.2", "Good morning!"]
    shell.run([*shell.shown("handspan eval"), "-j1", "--threshold", "100%"], *turns)
