"""An assistant for a building site. With --query it answers once; without, it is a chat."""

import argparse
import os
import re
import sys

from handspan import Agent, ConfigError, Context, Limits, RunError, Settings, Tool
from handspan.toolbox import calculator, stock_price, weather

LEVELS = ("low", "medium", "high", "critical")
STRONG_WIND_KPH = 38
KPH_PER_UNIT = {
    r"kph|km/?h|k\w+ (?:per|an) hour": 1,
    r"mph|miles (?:per|an) hour": 1.609,
    r"m/s": 3.6,
    r"knot|kt": 1.852,
}

# The words that mark a kind of work, its level in fair weather, and what it calls for.
ACTIVITIES = [
    (r"roof\w*|scaffold\w*|ladders?|heights?|tower|steel erect\w*", "medium", "Use fall protection."),
    (r"cranes?|lift\w*|hoist\w*", "medium", "Follow a lift plan, and keep people from under the load."),
    (r"excavat\w*|trench\w*|dig\w*", "medium", "Locate buried services, and shore the sides."),
    (r"electric\w*|wiring|weld\w*", "medium", "Get a permit, and isolate the supply."),
    (r"demoli\w*|confined|asbestos", "high", "Work to a written method, with a rescue plan."),
    (r"paint\w*|survey\w*|inspect\w*|clean\w*|tidy\w*", "low", "Keep walkways clear."),
]
# The words that mark a hazard, how many levels it adds, and what it calls for.
HAZARDS = {
    "rain": (r"rain\w*|drizzl\w*|showers?|downpours?|wet", 1, "Expect slippery surfaces; cover power tools."),
    "strong wind": (
        r"(?:strong|high|heavy|severe) (?:\w+ )?(?:wind|gust|breeze)s?"
        r"|winds?:? (?:\w+ ){0,2}(?:strong|high)|windy|gusty|gales?",
        1,
        "Secure loose material, and stop lifts and work at height.",
    ),
    "snow or ice": (r"snow\w*|sleet|hail|ic[ey]|frost\w*|freezing", 1, "Clear and grit the access routes."),
    "fog": (r"fog\w*", 1, "Light the routes, and guide every moving machine."),
    "storm": (
        r"\w*storm\w*|thunder\w*|lightning|hurricane|typhoon|tornado|blizzard",
        3,
        "Stop outdoor work, and take shelter.",
    ),
}
FAIR = r"clear|sun\w*|dry|calm|fair|fine|good|mild|warm|cloud\w*|overcast|light (?:winds?|breeze)"


class RiskAssessment(Tool):
    name = "risk_assessment"
    description = (
        "Assess the risk of work on a building site in given weather. Returns a level and recommendations. "
        "Use it when asked whether work is safe. It does not look up the weather: use weather for that."
    )
    effect = "read"
    schema = {
        "type": "object",
        "properties": {
            "activity": {
                "type": "string",
                "description": "The work, in English, such as roofing.",
                "minLength": 1,
                "maxLength": 300,
            },
            "weather_conditions": {
                "type": "string",
                "description": "The weather in English, in the words that you were given.",
                "minLength": 1,
                "maxLength": 1000,
            },
        },
        "required": ["activity", "weather_conditions"],
        "additionalProperties": False,
    }
    examples = {"Is it safe to dig in snow?": {"activity": "digging", "weather_conditions": "snow"}}

    def execute(self, ctx: Context, activity: str, weather_conditions: str) -> dict:
        kinds = [(level, advice) for words, level, advice in ACTIVITIES if mentions(activity, words)]
        # What the tables do not know is never called low risk.
        kinds = kinds or [("medium", "This work is not in the table: have a supervisor assess it.")]
        hazards = hazards_in(weather_conditions)
        score = max(LEVELS.index(level) for level, _ in kinds) + sum(HAZARDS[name][1] for name in hazards)
        advice = [advice for _, advice in kinds] + [HAZARDS[name][2] for name in hazards]
        if not hazards and not mentions(weather_conditions, FAIR):
            score = max(score, LEVELS.index("medium"))
            advice.append("The weather was not recognised as fair: check it on site.")
        return {
            "level": LEVELS[min(score, len(LEVELS) - 1)],
            "weather_hazards": hazards,
            "recommendations": [*advice, "Wear a hard hat, boots and high-visibility clothing."],
        }


def mentions(text: str, words: str) -> bool:
    """Whether the text has one of the words, other than as in "no rain"."""
    text = " ".join(text.lower().split())
    return bool(re.search(rf"(?<!\bno )(?<!\bnot )(?<!\bwithout )\b(?:{words})\b", text))


def hazards_in(conditions: str) -> list[str]:
    # A speed is written "45 km/h" by people, and "wind_kph: 45" by the weather tool.
    text = re.sub(r"wind_kph\W*([\d.]+)", r"\1 kph", conditions.lower())
    for unit, kph in KPH_PER_UNIT.items():
        speeds = re.findall(rf"(\d+(?:[.,]\d+)?)\s*(?:{unit})", text)
        if any(float(speed.replace(",", ".")) * kph >= STRONG_WIND_KPH for speed in speeds):
            text += ", strong wind"
    return [name for name, (words, _, _) in HAZARDS.items() if mentions(text, words)]


# SERVICES_URL sends every request to one server of yours: a proxy, or a stand-in for tests.
_base_url = os.environ.get("SERVICES_URL") or None

agent = Agent(
    os.environ.get("HANDSPAN_MODEL") or "local",
    name="site_safety",
    instructions="You assist a building site's manager. Use a tool for each part of a question. Be brief.",
    tools=[
        weather(base_url=_base_url),
        calculator(examples={"Calculate 8% of 1200.": {"expression": "8% of 1200"}}),
        stock_price(base_url=_base_url),
        RiskAssessment(),
    ],
    settings=Settings(temperature=0.1),
    limits=Limits(steps=10),
)


def show(text: str, file=None) -> None:
    """Print without control characters, with which a model's text could drive the terminal."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text), file=file, flush=True)


def answer(assistant: Agent, question: str, conversation: str | None = None) -> bool:
    """Print the answer and the tools used. Return whether there was an answer."""
    try:
        result = assistant.run_sync(question, conversation=conversation)
    except (RunError, ConfigError) as error:
        show(f"Error: {error}", sys.stderr)
        return False
    used = [
        call.name if call.status == "ok" else f"{call.name} ({call.status})" for call in result.tool_calls
    ]
    show(f"{result.output}\nTools used: {', '.join(used) or 'none'}")
    return True


def chat(assistant: Agent) -> None:
    print('Ask about weather, risks, sums or shares. "exit" ends the chat.')
    while (question := input("> ").strip()).lower() not in ("exit", "quit"):
        if question:
            answer(assistant, question, conversation="chat")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-q", "--query", help="answer this, and exit")
    parser.add_argument("-m", "--model", default=agent.model, help="provider:name")
    options = parser.parse_args()
    try:
        assistant = agent.replace(model=options.model)
        if options.query is None:
            chat(assistant)
        elif not answer(assistant, options.query):
            sys.exit(1)
    except ConfigError as error:
        parser.error(str(error))
    except EOFError:
        print()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
