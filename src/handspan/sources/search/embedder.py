"""A small sentence model, which lets a search match by meaning."""

import contextlib
import functools
import hashlib
import importlib.util
import logging
import os
import sqlite3
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from handspan.runtime.extras import require
from handspan.runtime.secrets import redact
from handspan.tools.values import well_formed
from handspan.types.errors import ConfigError

Vectors = NDArray[np.float32]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
KEPT_VECTORS = 20_000

_MODEL, _TOKENIZER = "onnx/model_quantized.onnx", "tokenizer.json"
_NEEDS = ("onnxruntime", "tokenizers", "huggingface_hub")

log = logging.getLogger("handspan")
_loading = threading.Lock()


class Embedder:
    def __init__(self) -> None:
        # Each library reads its switch on import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        runtime, tokenizers, hub = (require(module, "embeddings") for module in _NEEDS)
        runtime.disable_telemetry_events()
        model, vocabulary = _fetch(hub)
        tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the texts are short, and a pool's idle threads spin
        self._session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._remembered = functools.lru_cache(KEPT_VECTORS)(self.embed)

    def embed(self, text: str) -> Vectors:
        """One text at a time: in a batch, a quantised model's result depends on the other texts."""
        ids = np.array([self._tokenizer.encode(well_formed(text[: 16 * MAX_TOKENS])).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        unit: Vectors = mean / np.linalg.norm(mean)
        return unit

    def embed_tools(self, texts: Sequence[str], file: str | os.PathLike[str] | None) -> Vectors:
        """Each text is embedded once in a process and, with a file, once in all."""
        if file is None:
            return np.stack([self._remembered(text) for text in texts])
        keys = [
            hashlib.sha256(ascii((REPOSITORY, _MODEL, MAX_TOKENS, text)).encode()).digest() for text in texts
        ]
        try:
            with contextlib.closing(sqlite3.connect(file, timeout=30)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS tool_vectors (key BLOB PRIMARY KEY, vector BLOB)"
                )
                kept = dict(database.execute("SELECT key, vector FROM tool_vectors"))
                new = {
                    key: self._remembered(text).tobytes()
                    for key, text in zip(keys, texts, strict=True)
                    if key not in kept
                }
                database.executemany("INSERT OR IGNORE INTO tool_vectors VALUES (?, ?)", new.items())
        except sqlite3.Error as error:
            raise ConfigError(
                f"vectors={os.fspath(file)!r} cannot be used: {error}. Name another file."
            ) from error
        return np.stack([np.frombuffer(new.get(key) or kept[key], np.float32) for key in keys])


def get_embedder(wanted: bool | None) -> Embedder | None:
    """With None, one is used if it can be had."""
    if wanted is False or (wanted is None and not all(map(importlib.util.find_spec, _NEEDS))):
        return None
    try:
        with _loading:
            return _shared()
    except ConfigError:
        raise
    except Exception as error:  # the hub's client and the runtime each have errors of their own
        problem = redact(f"{REPOSITORY} could not be loaded ({type(error).__name__}: {error!s:.200})")
        if wanted:
            raise ConfigError(f"{problem}. Check the connection, or pass embeddings=False.") from error
        log.warning("%s, so tool search goes by words alone.", problem)
        return None


_shared = functools.cache(Embedder)


def _fetch(hub: Any) -> list[str]:
    cached = [hub.try_to_load_from_cache(REPOSITORY, name) for name in (_MODEL, _TOKENIZER)]
    if all(isinstance(path, str) for path in cached):
        return cached
    print(f"Downloading {REPOSITORY} from Hugging Face, once, for tool search: 24 MB.", file=sys.stderr)
    return [hub.hf_hub_download(REPOSITORY, name) for name in (_MODEL, _TOKENIZER)]
