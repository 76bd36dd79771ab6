"""llama.cpp in this process: one loaded copy of each model, which takes one request at a time."""

import asyncio
import atexit
import contextlib
import os
import re
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from handspan.models.local.metadata import read_metadata
from handspan.runtime.extras import require
from handspan.runtime.threads import in_thread
from handspan.types.errors import ConfigError, ContextOverflow, ModelError

WINDOW = 8192  # tokens; the memory for all of them is taken at the start
MAX_THREADS = 8  # beyond this, memory is the limit and more threads only wait

Chunk = dict[str, Any]

_engines: dict[Path, "Engine"] = {}
_loading = threading.RLock()
_exiting = threading.Event()


class Engine:
    def __init__(self, path: Path) -> None:
        metadata = read_metadata(path)
        self.window = min(metadata.window, _setting("HANDSPAN_WINDOW") or WINDOW)
        self.knows_tools = bool(re.search(r"\{[%{][^}]*\btools\b", metadata.template))
        self._markers = re.compile("|".join(map(re.escape, metadata.markers)) or "(?!)")
        self._process = os.getpid()
        self._busy = threading.Lock()
        self._server = _start(path, self.window)

    async def complete(self, body: dict[str, Any], take: Callable[[Chunk], object]) -> None:
        """Stream a chat completion to `take`, on the caller's event loop."""
        if self._process != os.getpid():
            raise ModelError(
                "The local model was loaded before this process forked. First use it after the fork."
            )
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        chunks: asyncio.Queue[Chunk | None] = asyncio.Queue()
        body = body | {key: self._as_text(body[key]) for key in ("messages", "tools") if key in body}
        # Progress reports are chances to stop while a long prompt is still being read.
        body = body | {"stream": True, "return_progress": True, "stream_options": {"include_usage": True}}

        def hand_over(text: bytes) -> bool:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(chunks.put_nowait, msgspec.json.decode(text))
                return abandoned.is_set() or _exiting.is_set()
            return True

        def work() -> None:
            with self._busy:
                try:
                    if not (abandoned.is_set() or _exiting.is_set()):
                        self._server.handle_chat_completions(msgspec.json.encode(body), hand_over)
                except (RuntimeError, ValueError) as error:  # such as a chat template's complaint
                    raise _failure({"message": error}) from error

        job = in_thread(work)
        job.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                if error := chunk.get("error"):
                    raise _failure(error)
                take(chunk)
            await job
            if _exiting.is_set():
                raise ModelError("The local model was stopped, because the process is exiting.")
        finally:
            abandoned.set()
            job.cancel()

    def _as_text(self, value: Any) -> Any:
        """Break up markers with a zero-width space, so that no text can end its turn and pose as another."""
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()
            return self._markers.sub(lambda marker: f"{marker[0][0]}\u200b{marker[0][1:]}", text)
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return [self._as_text(item) for item in value] if isinstance(value, list) else value

    def close(self) -> None:
        with self._busy:
            self._server = None


def load(path: Path) -> Engine:
    with _loading:
        if path not in _engines:
            _engines[path] = Engine(path)
        return _engines[path]


@atexit.register
def _close_all() -> None:
    """The engine's threads must end before the interpreter does, or the process aborts."""
    _exiting.set()
    with _loading:
        for engine in _engines.values():
            engine.close()


def import_llama() -> Any:
    # OpenMP reads this as it loads. By default its threads spin for so long that any other busy
    # process makes the model many times slower.
    with _loading:
        if "GOMP_SPINCOUNT" in os.environ:
            return require("xllamacpp", "local")
        os.environ["GOMP_SPINCOUNT"] = "3000"
        try:
            return require("xllamacpp", "local")
        finally:
            del os.environ["GOMP_SPINCOUNT"]


def _start(path: Path, window: int) -> Any:
    llama = import_llama()
    threads = _setting("HANDSPAN_THREADS") or _threads()
    params = llama.CommonParams()
    params.model.path = str(path)
    params.n_ctx = window
    params.n_batch = params.n_ubatch = 64  # a cancel takes effect between batches
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.flash_attn_type = llama.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED  # slower on a CPU
    params.cache_ram_mib = 1024  # prompts that were read before, so that agents can take turns
    params.warmup = params.fit_params = False
    params.verbosity = -1
    # The engine always opens a loopback port. Nothing uses it, so lock it with a key that nobody has.
    params.api_keys = [secrets.token_hex()]
    params.ui = params.endpoint_slots = False
    params.n_threads_http = 1
    try:
        return llama.Server(params)
    except RuntimeError as error:
        raise ConfigError(
            f"llama.cpp could not load {path}. The file may be cut off, of an architecture that it "
            "does not know, or too large for this machine's memory."
        ) from error


def _threads() -> int:
    """The threads wait for each other at every step, so on a machine with no free core one is fastest."""
    total = os.cpu_count() or 1
    if hasattr(os, "getloadavg") and os.getloadavg()[0] > total + 0.5:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total // 2
    return max(1, min(cores, MAX_THREADS))


def _setting(name: str) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal() or not int(text):
        raise ConfigError(f"{name} must be a whole number above 0, not {text!r}.")
    return int(text)


def _failure(error: dict[str, Any]) -> ModelError:
    if error.get("type") == "exceed_context_size_error":
        return ContextOverflow(
            f"The request has {error['n_prompt_tokens']:,} tokens, and the local model takes "
            f"{error['n_ctx']:,}. Shorten it, or give the agent fewer tools."
        )
    return ModelError(f"The local model failed: {error.get('message')}")
