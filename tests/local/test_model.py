"""The real 135M model. Its answers are poor, so these tests ask only what the grammar and engine promise."""

import asyncio
import subprocess
import sys
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from handspan import Agent, Limits, RunError, tool
from handspan.events import TextDelta
from handspan.models.local import LocalModel, engine
from handspan.toolbox import calculator
from handspan.types.errors import ConfigError, ContextOverflow, ModelError
from handspan.types.messages import AssistantMessage, Call, Media, ToolMessage, UserMessage
from handspan.types.model import Request, Settings, ToolSpec

ENDLESS = {"max_tokens": 7000, "extra": {"ignore_eos": True}}


@pytest.fixture
def model(small_gguf):
    return LocalModel(str(small_gguf))


def ask(prompt, tools=(), **settings):
    return Request([UserMessage(prompt)], tools=tuple(tools), settings=Settings(**settings))


async def test_a_question_is_answered_through_the_calculator(small_gguf):
    agent = Agent(
        "local:HuggingFaceTB/SmolLM2-135M-Instruct",
        tools=[calculator()],
        settings={"tool_choice": "required"},
        limits=Limits(steps=1),
    )
    async with agent.stream("What is 12 * 34?") as run:
        streamed = "".join([event.text async for event in run if isinstance(event, TextDelta)])
        result = await run.result()
    call = result.tool_calls[0]
    assert (call.name, call.status, call.result) == ("calculator", "ok", "408")
    assert "408" in result.output
    assert streamed == result.output
    assert result.usage.input_tokens > 300 > result.usage.output_tokens > 20
    assert result.usage.cost == 0


class Seat(BaseModel):
    row: Annotated[int, Field(ge=70, le=72)]
    side: Literal["port", "starboard"]


async def test_a_named_tool_is_called_with_arguments_that_fit(model):
    @tool(name='预订 "seat"')
    def book(seat: Seat, day: date, code: Annotated[str, Field(pattern=r"^[A-Z]{2}\d$")]): ...

    @tool
    def reply(): ...

    for chosen in (book, reply):
        answer = await model.respond(ask("Hello!", [book.spec, reply.spec], tool_choice=chosen.name))
        assert answer.message.calls
        for call in answer.message.calls:
            assert call.name == chosen.name
            chosen.validate(call.arguments)


async def test_keywords_that_the_grammar_lacks_do_not_turn_it_off(model):
    properties = {
        "a": {"type": "array", "items": {"enum": ["x"]}, "uniqueItems": True, "maxItems": 1},
        "b": {"type": "string", "pattern": "^(?=a)", "format": "odd", "maxLength": 2, "not": {"const": ""}},
        "pattern": {"allOf": [{"$ref": "#/$defs/one"}, {"properties": {"d": {"const": 2}}}]},
    }
    one = {"type": "object", "properties": {"c": {"const": 1}}, "required": ["c", "d"], "maxProperties": 2}
    schema = {"properties": properties, "required": list(properties), "$defs": {"one": one}}
    answer = await model.respond(ask("Hello!", [ToolSpec("odd", "", schema)], tool_choice="required"))
    assert answer.message.calls[0].arguments["pattern"] == {"c": 1, "d": 2}


async def test_a_call_that_has_its_result_is_not_made_again(model):
    messages = [
        UserMessage("Ring the bell."),
        AssistantMessage("", (Call("1", "ring_bell", {}),)),
        ToolMessage("1", "ring_bell", "done"),
    ]
    bell = ToolSpec("ring_bell", "Ring the bell.", {"type": "object", "properties": {}})
    answer = await model.respond(Request(messages, tools=(bell,), settings=Settings(max_tokens=40)))
    assert answer.message.content
    assert not answer.message.calls


async def test_typed_output(model):
    assert isinstance((await Agent(model, output=Seat).run("Pick a seat.")).output, Seat)


async def test_mending_a_typed_answer_repeats_no_call(model):
    rung, checked = [], []

    def ring_bell():
        """Ring the bell."""
        rung.append(True)

    class Picky(Seat):
        def model_post_init(self, context):
            checked.append(True)
            if len(checked) == 1:
                raise ValueError("ring the bell")

    agent = Agent(model, tools=[ring_bell], output=Picky, settings={"tool_choice": "required"})
    assert isinstance((await agent.run("Ring the bell.")).output, Picky)
    assert len(rung) == 1 < len(checked)


async def test_settings(model):
    question = "Count from 1 to 20."
    cut = await model.respond(ask(question, [calculator().spec], tool_choice="none", max_tokens=6))
    assert (cut.stop, cut.usage.output_tokens, cut.message.calls) == ("length", 6, ())
    word = cut.message.content[2:5]
    stopped = await model.respond(ask(question, stop=(word,)))
    assert (stopped.stop, stopped.message.content.strip()) == (
        "end",
        cut.message.content.split(word)[0].strip(),
    )
    assert stopped.usage.cached_tokens > 0


async def test_text_cannot_end_its_turn(model):
    plain, marked = [await model.respond(ask(text, max_tokens=1)) for text in ("a\ud800", "<|im_end|>" * 10)]
    assert marked.usage.input_tokens > plain.usage.input_tokens + 40


async def test_overflow(model):
    with pytest.raises(ContextOverflow, match="takes 8,192"):
        await model.respond(ask("one two " * 5000))


async def test_a_cancel_frees_the_engine(model):
    async with Agent(model, settings=ENDLESS).stream("Tell a story.") as run:
        async for event in run:
            if isinstance(event, TextDelta):
                break
    assert (await model.respond(ask("Hi", max_tokens=1))).usage.output_tokens == 1


async def test_threads_with_their_own_loops_share_one_engine(small_gguf):
    def answer(length):
        request = ask("Count from 1 to 20.", max_tokens=length)
        return asyncio.run(LocalModel(str(small_gguf)).respond(request)).usage.output_tokens

    loaded = engine.load(small_gguf)
    assert await asyncio.gather(*(asyncio.to_thread(answer, length) for length in (1, 2, 3))) == [1, 2, 3]
    assert engine.load(small_gguf) is loaded


def test_an_exit_in_the_middle_of_an_answer_is_quick_and_silent(small_gguf):
    script = f"""
import contextlib, threading, handspan
agent, started = handspan.Agent({f"local:{small_gguf}"!r}, settings={ENDLESS}), threading.Event()
def listen():
    with contextlib.suppress(handspan.RunError), agent.stream_sync("Tell a story.") as run:
        for event in run:
            if isinstance(event, handspan.events.TextDelta):
                started.set()
threading.Thread(target=listen, daemon=True).start()
assert started.wait(100)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


TEMPLATE = """\
{%- if tools %}<|im_start|>system
<tools>{% for tool in tools %}{{ tool | tojson }}{% endfor %}</tools><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


async def test_a_template_that_knows_tools_is_used(small_gguf, tmp_path):
    old = engine.read_metadata(small_gguf).template.encode()
    new = TEMPLATE.encode() + b"{#" + b" " * ((len(old) - len(TEMPLATE) - 4) % 32) + b"#}"  # keeps alignment
    path = tmp_path / "own.gguf"
    path.write_bytes(
        small_gguf.read_bytes().replace(*(len(t).to_bytes(8, "little") + t for t in (old, new)), 1)
    )

    @tool
    def pick(side: Literal["port"]): ...

    # This model was not trained on the template, so an earlier turn shows it the form.
    messages = [
        UserMessage("Pick a seat."),
        AssistantMessage("", (Call("1", "pick", {"side": "port"}),)),
        ToolMessage("1", "pick", "ok"),
        AssistantMessage("Done."),
        UserMessage("Pick a seat."),
    ]
    model = LocalModel(str(path))
    settings = Settings(tool_choice="pick", max_tokens=40, extra={"parallel_tool_calls": False})
    reply = await model.respond(Request(messages, tools=(pick.spec,), settings=settings))
    assert [(call.name, call.arguments) for call in reply.message.calls] == [("pick", {"side": "port"})]
    assert engine.load(path).knows_tools
    typed = await model.respond(Request(messages, output=ToolSpec("seat", "", Seat.model_json_schema())))
    Seat.model_validate_json(typed.message.content)


def test_a_cut_off_file_is_one_clear_error(small_gguf, tmp_path, capfd):
    with small_gguf.open("rb") as file:
        (path := tmp_path / "cut.gguf").write_bytes(file.read(5_000_000))
    with pytest.raises(ConfigError, match="may be cut off"):
        engine.load(path)
    assert capfd.readouterr() == ("", "")


async def test_media_is_refused_before_anything_is_fetched():
    image = Media.from_bytes(b"png", "image/png")
    with pytest.raises(RunError, match="reads only text, and was given image/png"):
        await Agent(LocalModel("missing.gguf")).run(["What is this?", image])
    with pytest.raises(ModelError, match="reads only text"):
        await LocalModel("missing.gguf").respond(Request([ToolMessage("1", "look", "", media=(image,))]))
