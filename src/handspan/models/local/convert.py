"""Turns a Llama-architecture safetensors model into a Q8_0 GGUF file, a tensor at a time."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from handspan.types.errors import ConfigError

_Q8 = gguf.GGMLQuantizationType.Q8_0
_BLOCK = 32  # weights that share a scale in Q8_0
_ROWS_AT_ONCE = 256
_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}

# How text is split before merging, as tokenizer.json lists it, and llama.cpp's name for that.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}


class _Tensor(NamedTuple):
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def quantized(self) -> bool:
        return len(self.shape) == 2 and self.shape[1] % _BLOCK == 0

    def read(self, start: int, stop: int) -> NDArray[np.float32]:
        """Return some rows."""
        stored, width = np.dtype(_STORED[self.dtype]), int(np.prod(self.shape[1:]))
        offset = self.offset + start * width * stored.itemsize
        values = np.fromfile(self.file, stored, (stop - start) * width, offset=offset)
        if self.dtype == "BF16":  # the upper half of a float32, which numpy has no type for
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(-1, *self.shape[1:])


class Converter:
    """Made from a repository's small files, so that it refuses before the weights are downloaded."""

    FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

    def __init__(self, repo: str, files: Mapping[str, Path]) -> None:
        self.repo = repo
        documents: list[Any] = [
            json.loads(files[n].read_bytes()) if n in files else {} for n in self.FILES[:3]
        ]
        self.config, self.tokenizer, self.chat = documents
        if template := files.get("chat_template.jinja"):
            self.chat["chat_template"] = template.read_text("utf-8")
        split = self.tokenizer.get("pre_tokenizer") or {}
        self.steps = tuple(step.get("type") for step in split.get("pretokenizers", [split]))
        if self.config.get("model_type") != "llama":
            raise self._refusal(f"its architecture is {self.config.get('model_type')}, not llama")
        if self.config.get("rope_scaling") or "rope_theta" not in self.config:
            raise self._refusal("its position encoding is not the plain rotary one")
        if self.steps not in _PRE_TOKENIZERS:
            raise self._refusal("its tokenizer is of another kind than SmolLM's or GPT-2's")
        if not isinstance(self.chat.get("chat_template"), str):
            raise self._refusal("it has no chat template")

    def write(self, weights: Sequence[Path], target: Path) -> None:
        writer = gguf.GGUFWriter(target, "llama")
        self._describe_model(writer)
        self._describe_tokenizer(writer)
        tensors = self._tensors(weights)
        for name, tensor in tensors.items():
            size = int(np.prod(tensor.shape))
            stored = (size // _BLOCK * (_BLOCK + 2), _Q8) if tensor.quantized else (size * 4, None)
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), *stored)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, tensor in tqdm(tensors.items(), "Converting", unit=" tensors", leave=False):
                writer.write_tensor_data(self._data(name, tensor))
        finally:
            writer.close()

    def _refusal(self, reason: str) -> ConfigError:
        return ConfigError(f"{self.repo} cannot be converted: {reason}. Name a GGUF repository or file.")

    def _tensors(self, weights: Sequence[Path]) -> dict[str, _Tensor]:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        tensors = {}
        for path in weights:
            with path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                start = file.tell()
            for key, entry in header.items():
                if key == "__metadata__" or key.endswith(".inv_freq"):
                    continue
                name = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if name is None or entry["dtype"] not in _STORED:
                    raise self._refusal(f"its tensor {key} ({entry['dtype']}) is of an unknown kind")
                offset = start + entry["data_offsets"][0]
                tensors[name] = _Tensor(path, offset, entry["dtype"], tuple(entry["shape"]))
        return tensors

    def _data(self, name: str, tensor: _Tensor) -> NDArray[Any]:
        rows = tensor.shape[0]
        parts = (tensor.read(at, min(at + _ROWS_AT_ONCE, rows)) for at in range(0, rows, _ROWS_AT_ONCE))
        data = np.concatenate([gguf.quantize(part, _Q8) if tensor.quantized else part for part in parts])
        if ".attn_q." in name or ".attn_k." in name:
            # Transformers rotates the two halves of a head against each other; ggml rotates neighbours.
            halves = data.reshape(-1, 2, self._head_size // 2, *data.shape[1:])
            return halves.swapaxes(1, 2).reshape(data.shape)
        return data

    @property
    def _head_size(self) -> int:
        return int(
            self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"]
        )

    def _describe_model(self, writer: Any) -> None:
        config = self.config
        writer.add_name(self.repo.rpartition("/")[2])
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_dimension_count(self._head_size)
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _describe_tokenizer(self, writer: Any) -> None:
        kind = gguf.TokenType
        known = {id: (text, kind.NORMAL) for text, id in self.tokenizer["model"]["vocab"].items()}
        for added in self.tokenizer["added_tokens"]:
            known[added["id"]] = (added["content"], kind.CONTROL if added["special"] else kind.USER_DEFINED)
        tokens = [known.get(id, (f"[PAD{id}]", kind.UNUSED)) for id in range(self.config["vocab_size"])]
        merges = self.tokenizer["model"]["merges"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_PRE_TOKENIZERS[self.steps])
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([token_kind for _, token_kind in tokens])
        writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
        writer.add_bos_token_id(self.config.get("bos_token_id") or 0)
        ends = self.config["eos_token_id"]
        writer.add_eos_token_id(ends[-1] if isinstance(ends, list) else ends)
        writer.add_add_bos_token(bool(self.chat.get("add_bos_token")))
        writer.add_chat_template(self.chat["chat_template"])
