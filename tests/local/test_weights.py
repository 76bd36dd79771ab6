"""Fetching and converting, against a stand-in for Hugging Face on a real socket."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from handspan.models.local.metadata import read_metadata
from handspan.models.local.weights import ensure_gguf
from handspan.types.errors import ConfigError

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")

REVISION = "a" * 40
BIG = b"GGUF" + bytes(range(256)) * 100_000


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Range"]))
        if self.path.startswith("/api/models/acme/tiny"):
            names = [{"rfilename": name} for name in hub.files]
            body = json.dumps({"id": "acme/tiny", "sha": REVISION, "siblings": names}).encode()
        elif (body := hub.files.get(self.path.removeprefix(f"/acme/tiny/resolve/{REVISION}/"))) is None:
            return self.send_error(404)
        start = int((self.headers["Range"] or "bytes=0-")[6:].partition("-")[0])
        self.send_response(206 if start else 200)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(hub.tamper(body[start:]) if body is BIG else body[start:])
            if body is BIG:
                hub.sent.set()
                hub.hang_up.wait()
        return None

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.requests, server.tamper = {"tiny-Q8_0.gguf": BIG}, [], bytes
    server.sent, server.hang_up = threading.Event(), threading.Event()
    server.hang_up.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def start(source="acme/tiny"):
        script = (
            "import sys\nfrom handspan.models.local.weights import ensure_gguf\n"
            "try: print(ensure_gguf(sys.argv[1]), end='')\n"
            "except Exception as error: sys.exit(f'{type(error).__name__}: {error}')"
        )
        env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HANDSPAN_CACHE": str(tmp_path),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([sys.executable, "-c", script, source], env=env, **pipes)

    server.start = start
    yield server
    server.hang_up.set()
    server.shutdown()
    server.server_close()


def downloads(hub):
    return [
        (path.rpartition("/")[2], part)
        for verb, path, part in hub.requests
        if verb == "GET" and "/resolve/" in path
    ]


def test_two_processes_download_once_and_a_third_stays_offline(hub, tmp_path):
    hub.files |= {"tiny-f16.gguf": b"", "mmproj-Q4_K_M.gguf": b""}
    outputs = [process.communicate() for process in [hub.start(), hub.start()]]
    path = tmp_path / "models" / "acme--tiny.gguf"
    assert [out for out, _ in outputs] == [str(path)] * 2
    assert path.read_bytes() == BIG
    assert downloads(hub) == [("tiny-Q8_0.gguf", None)]
    notices = "".join(err for _, err in outputs)
    assert notices.index("once: 25.6MB") < notices.index("100%")
    hub.requests.clear()
    assert hub.start().communicate() == (str(path), "")
    assert not hub.requests


def test_a_killed_download_goes_on_from_where_it_stopped(hub, tmp_path):
    hub.tamper = lambda body: body[:-1]
    hub.hang_up.clear()
    process = hub.start()
    while not any(part.stat().st_size for part in tmp_path.glob("models/*.parts/*")):
        assert process.poll() is None
        hub.hang_up.wait(0.02)
    process.kill()
    process.communicate()
    assert not list(tmp_path.glob("models/*.gguf"))
    hub.tamper = bytes
    hub.hang_up.set()
    assert (tmp_path / hub.start().communicate()[0]).read_bytes() == BIG
    assert downloads(hub)[-1][1].startswith("bytes=")
    assert not list(tmp_path.glob("models/*.parts"))


def test_a_damaged_download_is_not_kept(hub, tmp_path):
    hub.tamper = lambda body: body[::-1]
    assert "arrived damaged" in hub.start().communicate()[1]
    assert not [*tmp_path.glob("models/*.gguf"), *tmp_path.glob("models/*.parts/*")]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("acme/typo", "has no model 'acme/typo'"), ("acme/tiny:Q2_K", "It has: tiny-Q8_0.gguf")],
)
def test_a_wrong_repository_is_one_line(hub, source, cause):
    [line] = hub.start(source).communicate()[1].splitlines()
    assert line.startswith("ConfigError")
    assert cause in line


@pytest.mark.parametrize("source", ["models/typo.gguf", "./a/b", "smollm", "a/b/c", "~", "a\0b"])
def test_a_wrong_path_is_not_looked_up_online(source):
    with pytest.raises(ConfigError, match="There is no model file"):
        ensure_gguf(source)


@pytest.mark.parametrize("content", [b"", b"<html>", b"GGUF\3\0\0\0" + b"\xff" * 100])
def test_a_file_that_is_no_model(tmp_path, content):
    (tmp_path / "x.gguf").write_bytes(content)
    with pytest.raises(ConfigError, match="not a GGUF language model"):
        read_metadata(tmp_path / "x.gguf")


def llama_files(query, **config):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 8}
    rest = {"max_position_embeddings": 512, "rope_theta": 1e4, "rms_norm_eps": 1e-5, "eos_token_id": 2}
    data = (query.view(np.uint32) >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": query.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": entry}).encode()
    documents = {
        "config.json": {"model_type": "llama", "vocab_size": 4} | sizes | rest | config,
        "tokenizer_config.json": {"chat_template": "{{ messages }}"},
        "tokenizer.json": {
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]},
            "added_tokens": [{"id": 2, "content": "<|end|>", "special": True}],
        },
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": len(header).to_bytes(8, "little") + header + data}


def test_safetensors_are_converted_over_a_half_written_file(hub, tmp_path):
    query = np.arange(32, dtype=np.float32).repeat(32).reshape(32, 32)
    hub.files = llama_files(query)
    (parts := tmp_path / "models" / "acme--tiny.parts").mkdir(parents=True)
    (parts / "converted").write_bytes(b"GGUF, cut off")
    path = tmp_path / hub.start().communicate()[0]
    assert read_metadata(path) == (512, "{{ messages }}", ("<|end|>",))
    [tensor] = gguf.GGUFReader(path).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:8, 0]
    assert rows == pytest.approx([0, 2, 1, 3, 4, 6, 5, 7], abs=0.01)


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files = llama_files(np.zeros((32, 32), np.float32), model_type="bert")
    assert "its architecture is bert" in hub.start().communicate()[1]
    assert "model.safetensors" not in dict(downloads(hub))
