"""Writes a recording as a test module for pytest."""

import pprint
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from handspan.debug.recording import Recording
from handspan.runtime.secrets import redact

_MODULE = '''\
"""Made by `handspan replay --export`. It needs no model, and runs no write.

It fails when a read gives another result than the recorded one, or a recorded call no longer fits its tool.
"""

from pathlib import Path

from handspan.cli.options import Target
from handspan.debug import Recording, replay
from handspan.sync import wait

TARGET = Target({options})
IGNORE = {ignore!r}  # tools whose results change by themselves


def test_{name}(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / {folder!r})
    recording = Recording.from_dict(RECORDING)
    deps = wait(TARGET.load_deps(recording.conversation))
    wait(replay(recording, TARGET.load_agent(), deps=deps, ignore=IGNORE)).check()


RECORDING = {recording}
'''


def as_test(recording: Recording, options: dict[str, Any], folder: str, ignore: Sequence[str]) -> str:
    """`options` name the agent as the command does, from `folder`, which is relative to the test."""
    words = re.findall(r"[a-z0-9]+", redact(recording.started.prompt.content).lower())
    return _MODULE.format(
        options=", ".join(f"{name}={value!r}" for name, value in options.items() if value),
        ignore=list(ignore),
        name="_".join(words[:8])[:60] or "recorded_run",
        folder=folder,
        recording=pprint.pformat(
            _redacted(_essentials(msgspec.to_builtins(recording))), width=100, sort_dicts=False
        ),
    )


def _essentials(recording: dict[str, Any]) -> dict[str, Any]:
    """Leave out times, tracebacks and the provider's own data, which no replay compares."""
    for entry in recording["entries"]:
        for holder, names in (
            (entry, ("at", "seconds", "spans", "notes")),
            (entry.get("call", {}), ("seconds", "traceback")),
            (entry.get("reply", {}), ("usage",)),
            (entry.get("reply", {}).get("message", {}), ("native",)),
        ):
            for name in names:
                holder.pop(name, None)
    for message in recording.get("earlier", ()):
        message.pop("native", None)
    for inner in recording.get("agents", {}).values():
        _essentials(inner)
    return recording


def _redacted(value: Any) -> Any:
    """The store keeps what the model wrote as it was, and this file is meant to be committed."""
    if isinstance(value, dict):
        return {redact(key): _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
