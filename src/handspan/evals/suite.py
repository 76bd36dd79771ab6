"""Reads an eval file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from handspan.agent import Agent
from handspan.core.inputs import read_history
from handspan.evals.checks import Check, read_answer, read_fields
from handspan.files import find_agent
from handspan.runtime.importing import import_object
from handspan.runtime.nodes import Node, read_node, suggest
from handspan.types.errors import ConfigError
from handspan.types.messages import CallStatus, Message

MAX_REPEATS = 1000

_SHARED = ("user", "conversation", "deps", "stubs", "may_call", "history", "ordered")
_FILE_KEYS = ("agent", "threshold", "repeats", "cases", *_SHARED)
_CASE_KEYS = ("name", "prompt", "calls", "answer", *_SHARED)
_CALL_KEYS = ("name", "arguments", "status")


@dataclass(frozen=True)
class Expected:
    name: str
    arguments: Check | None = None
    status: str | None = None


@dataclass(frozen=True)
class Case:
    name: str
    line: int
    prompt: str
    calls: list[Expected] | None  # None: any calls will do
    answer: Check | None
    ordered: bool
    may_call: frozenset[str]
    stubs: dict[str, Any]
    user: str | None
    conversation: str | None
    deps: Any  # a function (user, conversation) -> deps, or data
    history: tuple[Message, ...]


class Suite:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = Path(path).parent
        self.mentions: list[tuple[str, Node]] = []  # the tools that it names, to be checked against an agent
        root = cases = read_node(path)
        if type(root.value) is not list:
            root.check_keys(_FILE_KEYS, required=["cases"])
            cases = root["cases"]
        if type(cases.value) is not list or not cases.value:
            raise cases.error("expected a list of cases here, each starting with '- prompt:'.")
        self._root = root
        self.agent = _text(root["agent"]) if "agent" in root else None
        self.threshold = self.repeats = None
        if "threshold" in root:
            with root["threshold"].blame():
                self.threshold = read_threshold(root["threshold"].value)
        if "repeats" in root:
            with root["repeats"].blame():
                self.repeats = read_count("repeats", root["repeats"].value)
        self.cases = [self._case(node) for node in cases]

    def load_agent(self) -> Agent[Any]:
        if self.agent is None:
            raise ConfigError("There is no agent to evaluate. Pass one, or name it in the file under agent.")
        with self._root["agent"].blame():
            return find_agent(self.agent, self.folder)

    def _case(self, node: Node) -> Case:
        node.check_keys(_CASE_KEYS, required=["prompt"])
        if "calls" not in node and "answer" not in node:
            raise node.error("this case checks nothing. Add calls (calls: [] for none) or answer.")
        layers = {key: [each[key] for each in (self._root, node) if key in each] for key in _SHARED}
        given = {key: each[-1] for key, each in layers.items() if each and each[-1].value is not None}
        if "ordered" in given and type(given["ordered"].value) is not bool:
            raise given["ordered"].error("ordered must be true or false.")
        prompt = _text(node["prompt"])
        return Case(
            name=_text(node["name"]) if "name" in node else prompt,
            line=node.line,
            prompt=prompt,
            calls=[self._call(each) for each in _listed(node["calls"])] if "calls" in node else None,
            answer=read_answer(node["answer"]) if "answer" in node else None,
            ordered="ordered" in given and given["ordered"].value,
            may_call=frozenset(self._tool(each) for layer in layers["may_call"] for each in _listed(layer)),
            stubs={name: value for layer in layers["stubs"] for name, value in self._stubs(layer).items()},
            user=_text(given["user"]) if "user" in given else None,
            conversation=_text(given["conversation"]) if "conversation" in given else None,
            deps=self._deps(given["deps"]) if "deps" in given else None,
            history=_history(given["history"]) if "history" in given else (),
        )

    def _tool(self, node: Node, name: str | None = None) -> str:
        self.mentions.append((name or _text(node).strip(), node))
        return self.mentions[-1][0]

    def _call(self, node: Node) -> Expected:
        if type(node.value) is not dict:
            return Expected(self._tool(node))
        if len(node.value) == 1 and "name" not in node:
            [(name, arguments)] = node.items()
            return Expected(self._tool(arguments, name), _arguments(arguments))
        node.check_keys(_CALL_KEYS, required=["name"])
        status = _text(node["status"]).lower() if "status" in node else None
        if status and status not in get_args(CallStatus):
            raise node["status"].error(f"unknown status {status!r}. {suggest(status, get_args(CallStatus))}")
        return Expected(
            self._tool(node["name"]), _arguments(node["arguments"]) if "arguments" in node else None, status
        )

    def _stubs(self, node: Node) -> dict[str, Any]:
        if node.value is None:
            return {}
        if type(node.value) is not dict:
            raise node.error("expected 'tool name: its result' pairs here.")
        return {self._tool(result, name): result.value for name, result in node.items()}

    def _deps(self, node: Node) -> Any:
        if type(node.value) is not str:
            return node.value
        with node.blame():
            function = import_object(node.value, self.folder)
        if not callable(function):
            raise node.error(f"{node.value} must be a function (user, conversation) -> deps.")
        return function


def read_threshold(given: object) -> float:
    text = str(given).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1.0
    if not 0 <= share <= 1:
        raise ConfigError(f"The threshold must be a share such as 0.9 or 90%, not {text[:40]!r}.")
    return share


def read_count(name: str, given: object) -> int:
    text = str(given).strip()
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= MAX_REPEATS):
        raise ConfigError(f"{name} must be a whole number from 1 to {MAX_REPEATS:,}, not {text[:40]!r}.")
    return int(text)


def _text(node: Node) -> str:
    if node.value is None or type(node.value) in (dict, list) or not node.text.strip():
        raise node.error("expected some text here. Put text with ': ' in quotes.")
    return node.text


def _listed(node: Node) -> list[Node]:
    if type(node.value) is list:
        return list(node)
    return [] if str(node.value).strip().lower() == "none" else [node]


def _arguments(node: Node) -> Check | None:
    if node.value is not None and type(node.value) is not dict:
        raise node.error("expected 'argument: value' pairs here, as in '- weather: {city: Oslo}'.")
    return read_fields(node) if node.value else None


def _history(node: Node) -> tuple[Message, ...]:
    if type(node.value) is not list:
        raise node.error("expected a list of turns here, such as '- user: Hi' and '- assistant: Hello'.")
    messages = []
    for turn in node:
        if "role" in turn:
            messages.append(turn.value)
        else:
            turn.check_keys(("user", "assistant"))
            messages += [{"role": role, "content": _text(said)} for role, said in turn.items()]
    with node.blame():
        return read_history(messages)
