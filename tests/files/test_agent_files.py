import contextlib
import inspect
import json
import sys
from pathlib import Path
from textwrap import dedent

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import handspan
from handspan import Limits, sources, toolbox
from handspan.files import schema
from handspan.files.checking import checked
from handspan.runtime.nodes import Node
from handspan.runtime.secrets import redact
from handspan.testing import ScriptedModel, call
from handspan.tools.base import Options
from handspan.types.errors import ConfigError
from handspan.types.model import Settings
from tests.support import mcp_stub
from tests.support.web import serving

TOOLS = '''
from pydantic import BaseModel

def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"

def ping() -> str:
    """Check the line."""
    return "pong"

def is_staff(ctx):
    return ctx.user == "staff"

class Answer(BaseModel):
    text: str

both = [refund, ping]
number = 3
'''
SPEC = """
openapi: 3.0.3
info: {title: Shop, version: 1}
paths:
  /orders:
    get: {operationId: listOrders, responses: {200: {description: ok}}}
    post: {operationId: addOrder, responses: {200: {description: ok}}}
"""
FULL = """\
# A file with every section.
model: [anthropic:claude-haiku-4-5, {name: "openai-chat:small", base_url: "http://127.0.0.1:1/v1"}]
name: desk
instructions: |
  Réponds aux questions.
  库存
settings: {temperature: 0, stop: [END]}
limits: {steps: 3, tokens: 10_000}
output: tools.py:Answer
tools:
  - calculator
  - clock:
      name: time_now
  - python: tools.py:refund
    authorize: tools.py:is_staff
    timeout: 5
  - http:
      name: query_inventory
      description: Look up stock.
      url: http://127.0.0.1:1/inventory
      query: {product: "{{ $fromAI('productName') }}"}
      headers: {Authorization: "Bearer ${NOT_SET_ANYWHERE}"}
  - openapi:
      spec: api/shop.yaml
      base_url: http://127.0.0.1:1
      prefix: shop
      overrides:
        addOrder: {approval: tools.py:is_staff}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("HANDSPAN_MODEL", raising=False)

    def write(text, name="agent.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return path

    write(TOOLS, "tools.py")
    write(SPEC, "api/shop.yaml")
    return write


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
async def test_a_full_file_as_any_editor_saves_it(write, encoding, line_end):
    text = FULL if line_end == "\n" else FULL.replace("api/shop", "api\\shop").replace("\n", line_end)
    agent = handspan.load(write(text.encode(encoding)))
    assert (agent.name, agent.instructions) == ("desk", "Réponds aux questions.\n库存\n")
    assert [model.name for model in agent.model.candidates] == [
        "anthropic:claude-haiku-4-5",
        "openai-chat:small",
    ]
    assert (agent.limits, agent.settings) == (
        Limits(steps=3, tokens=10000),
        Settings(temperature=0, stop=("END",)),
    )
    assert agent.output.__name__ == "Answer"
    tools = {tool.name: tool for tool in await agent.list_tools()}
    assert list(tools) == [
        "calculator",
        "time_now",
        "refund",
        "query_inventory",
        "shop_listOrders",
        "shop_addOrder",
    ]
    assert tools["refund"].timeout == 5
    assert tools["query_inventory"].schema["required"] == ["productName"]
    assert (await agent.call_tool("refund", {"order": 7}, user="staff")).result == "refunded 7"
    assert (await agent.call_tool("refund", {"order": 7}, user="ann")).status == "denied"
    assert (await agent.call_tool("shop_addOrder", {}, user="staff")).status == "denied"


def test_the_model_defaults_to_the_environment_then_to_local(write, monkeypatch):
    path = write('{\n\t"tools": ["calculator"]\n}', "helper.json")
    assert handspan.load(path).model.name.startswith("local")
    monkeypatch.setenv("HANDSPAN_MODEL", "openai:small")
    assert (handspan.load(path).model.name, handspan.load(path).name) == ("openai:small", "helper")


async def test_a_key_is_needed_only_when_the_model_is_asked(write):
    agent = handspan.load(
        write("tools: [calculator]\nmodel: {name: 'openai:x', api_key: '${NOT_SET_ANYWHERE}'}")
    )
    assert (await agent.call_tool("calculator", {"expression": "2+2"})).status == "ok"
    with pytest.raises(handspan.RunError, match=r"line 2.*NOT_SET_ANYWHERE is not set"):
        await agent.run("Hello")


def test_values_as_people_type_them(write):
    text = """
    limits:
    #  steps: 3
    tools:
    - Calculator
    - clock:
    - python: tools.py:both
      approval: Yes
      effect: Read
      timeout: "30"
    """
    tools = handspan.load(write(text)).tools
    assert [tool.name for tool in tools] == ["calculator", "clock", "refund", "ping"]
    assert {(tool.approval, tool.effect, tool.timeout) for tool in tools[2:]} == {(True, "read", 30)}


async def test_paths_are_relative_to_their_own_file(write, tmp_path, monkeypatch):
    write("Be brief.\r\n".encode("utf-8-sig"), "team/prompt.md")
    write("instructions: {file: prompt.md}\ntools: [{python: ../tools.py:ping}]", "team/billing.yaml")
    write(Path(mcp_stub.__file__).read_bytes(), "server.py")
    write(f"""
    tools:
      - agent: team/billing.yaml
      - agent: team/billing.yaml
        name: second
      - mcp:
          command: '{sys.executable}'
          args: [server.py, log]
          env: {{VERSION: 1.10, DEBUG: true}}
          include: env
    """)
    monkeypatch.chdir(tmp_path / "api")
    agent = handspan.load("../agent.yaml")
    monkeypatch.chdir("/")
    tools = await agent.list_tools()
    assert [tool.name for tool in tools] == ["billing", "second", "env"]
    assert tools[0].description.endswith("Be brief.")
    assert (
        json.loads((await agent.call_tool("env")).result).items()
        >= {"VERSION": "1.10", "DEBUG": "true"}.items()
    )
    assert (tmp_path / "log").exists()
    await agent.tools[2].aclose()


async def test_search_store_and_output_schema(write, tmp_path):
    text = """
    store: sqlite:///runs.db
    output: {type: object, properties: {count: {type: integer}}, required: [count]}
    tools:
      - searchable: [calculator, {python: tools.py:both}]
        limit: 1
        embeddings: false
    """
    agent = handspan.load(write(text, "My desk (2).yaml"))
    assert agent.name == "My_desk_2"
    assert [tool.name for tool in await agent.list_tools()] == ["search_tools"]
    model = ScriptedModel(
        call("search_tools", query="refund an order"), call("refund", order=1), {"count": 1}
    )
    result = await agent.replace(model=model).run("Refund order 1.", conversation="c")
    assert (result.tool_calls[1].result, result.output) == ("refunded 1", {"count": 1})
    assert (tmp_path / "runs.db").exists()


async def test_a_source_that_fails_later_names_its_line(write):
    agent = handspan.load(write("tools:\n  - clock\n  - mcp: {command: no-such-program}"))
    with pytest.raises(ConfigError, match=r"agent.yaml, line 3: .*'no-such-program' was not found"):
        await agent.list_tools()


def test_sub_agents_may_not_form_a_circle(write):
    write("tools:\n  - agent: ../agent.yaml", "team/b.yaml")
    with pytest.raises(ConfigError, match=r"b.yaml, line 2: .*agent.yaml -> b.yaml -> agent.yaml"):
        handspan.load(write("tools: [{agent: team/b.yaml}]"))


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("", 1, "empty"),
        ("- calculator", 1, "'key: value' pairs"),
        ("name: x", 1, "'tools' is missing"),
        ("tools: []\ninstrutions: x", 2, "Did you mean 'instructions'"),
        ("tools: []\nguards: [tools.py:ping]", 2, "Did you mean 'middleware'"),
        ("tools: []\nModel: x", 2, "Did you mean 'model'"),
        ("tools: []\ntools: []", 2, "already set on line 1"),
        ("tools: []\nmodel: antropic:x", 2, "anthropic"),
        ("tools: []\nlimits:\n  step: 3", 3, "Did you mean 'steps'"),
        ("tools: []\nlimits:\n  steps: 0", 3, "above 0"),
        ("tools: []\nlimits:\n  cost: 1,5", 3, "takes a number, not '1,5'"),
        ("tools: []\nsettings: {reasoning: hihg}", 2, "Did you mean 'high'"),
        ("tools: []\ninstructions: {file: none.md}", 2, "Cannot read"),
        ("tools: []\nstore: redis://x", 2, "sqlite"),
        ("tools: []\nmiddleware: [tools.py:number]", 2, "not middleware"),
        ("tools: calculator", 1, "takes a list"),
        ("tools:\n  - clock\n  - calculater", 3, "Did you mean 'calculator'"),
        ("tools:\n  - clock\n  - clock", 3, "line 2 already has a tool named 'clock'"),
        ("tools:\n  - pyhton: tools.py:ping", 2, "Did you mean 'python'"),
        ("tools:\n  - python:tools.py:ping", 2, "with a space"),
        ("tools:\n  - python: tools.py", 2, "file.py:name"),
        ("tools:\n  - python: none.py:ping", 2, "no file"),
        ("tools:\n  - python: tools.py:pong", 2, "no 'pong'"),
        ("tools:\n  - python: tools.py:number", 2, "not a tool"),
        ("tools:\n  - python: tools.py:ping\n    aproval: true", 3, "Did you mean 'approval'"),
        ("tools:\n  - python: tools.py:ping\n    approval:", 3, "is empty"),
        ("tools:\n  - python: tools.py:ping\n    authorize: tools.py:number", 3, "Name a function"),
        ("tools:\n  - python: tools.py:ping\n    retries: 2", 2, "at most once"),
        ("tools:\n  - python: tools.py:ping\n    mcp: {}", 3, "Start each tool with"),
        ("tools:\n  - http:\n    url: http://x", 3, "Indent it further"),
        ("tools:\n  - http: {name: x, url: 'http://x'}", 2, "'description' is missing"),
        ("tools:\n  - clock: {timeout: 1}\n    timeout: 2", 3, "already set on line 2"),
        ("tools:\n  - openapi: none.yaml", 2, "none.yaml"),
        ("tools:\n  - mcp: {args: [x]}", 2, "either a command"),
        ("tools:\n  - mcp:\n      command: x\n      overrides:\n        a: {efect: read}", 5, "'effect'"),
        ("tools:\n  - searchable:\n    - clok", 3, "Did you mean 'clock'"),
        ("tools:\n  - agent: none.yaml", 2, "Cannot read"),
    ],
)
def test_errors_name_the_file_the_line_and_the_way_out(write, text, line, expected):
    with pytest.raises(ConfigError, match=f"agent.yaml, line {line}: .*{expected}"):
        handspan.load(write(text))


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "docs" / "agent.schema.json"
    assert json.loads(published.read_text()) == schema.SCHEMA, "run: python -m handspan.files.schema"
    jsonschema.Draft7Validator.check_schema(schema.SCHEMA)


def test_the_schema_has_every_option_that_python_has():
    properties = schema.SCHEMA["properties"]
    assert set(schema.OPTIONS) == set(Options.__annotations__)
    assert set(properties["limits"]["properties"]) == set(Limits.__struct_fields__)
    assert set(properties["settings"]["properties"]) == set(Settings.__struct_fields__)
    factories = {"http": sources.http_tool, "openapi": sources.openapi, "mcp": sources.mcp}
    for kind, factory in (factories | {name: getattr(toolbox, name) for name in schema.TOOLBOX}).items():
        holds = schema.KINDS[kind][0]
        keys = set(holds.get("anyOf", [holds])[0]["properties"])
        assert keys - set(schema.OPTIONS) == set(inspect.signature(factory).parameters) - {
            "options",
            *schema.OPTIONS,
        }


keys = st.sampled_from(
    [*schema.KINDS, *schema.OPTIONS, "command", "args", "spec", "overrides", "file", "steps"]
)
scalars = st.sampled_from([None, True, 0, 2, 1.5, "clock", "read", "a.py:b", "yes", "3", ""])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
entries = st.builds(
    lambda kind, value, beside: {kind: value, **beside},
    st.sampled_from(list(schema.KINDS)),
    values,
    st.dictionaries(keys, scalars, max_size=1),
)
files = st.fixed_dictionaries({"tools": st.lists(entries | scalars, max_size=1)}) | st.builds(
    lambda key, value: {"tools": [], key: value}, st.sampled_from(list(schema.SCHEMA["properties"])), values
)


@given(files)
def test_the_loader_agrees_with_a_validator(document):
    validator = jsonschema.Draft7Validator(schema.SCHEMA)
    accepted = None
    with contextlib.suppress(ConfigError):
        accepted = checked(Node(document, "agent.yaml", {})).value
    assert not validator.is_valid(document) if accepted is None else validator.is_valid(accepted)


async def test_versions_and_phone_numbers_are_sent_as_they_were_typed(write):
    async with serving() as site:
        path = write(f"""
            tools:
              - http:
                  name: text
                  description: Send a text.
                  method: post
                  url: {site.url}
                  query: {{version: 1.10, ids: [2.0, 12e3], limit: 5}}
                  body: {{to: +15550100, price: 10.50}}
        """)
        await handspan.load(path).call_tool("text", {})
    assert site.last.target == "/?version=1.10&ids=2.0&ids=12e3&limit=5"
    assert site.last.json == {"to": "+15550100", "price": 10.5}


def test_a_model_named_by_a_variable_is_no_secret(write, monkeypatch):
    monkeypatch.setenv("DESK_LLM", "anthropic:claude-from-a-variable")
    agent = handspan.load(write("model:\n  name: ${DESK_LLM}\n  api_key: ${NOT_SET_ANYWHERE}\ntools: []"))
    assert redact(agent.model.name) == "anthropic:claude-from-a-variable"
