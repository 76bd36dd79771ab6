"""Downloads from Hugging Face. A file that was cut off goes on from where it stopped."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from handspan.models.local.convert import Converter
from handspan.types.errors import ConfigError

_PREFERRED = ("q4_k_m", "q8_0", "q5_k_m", "q4_0", "f16")  # among the files of a GGUF repository


def install(repo: str, choice: str, target: Path, work: Path) -> None:
    """Put the model at `target`, whole or not at all. Parts wait in `work` for the next try."""
    try:
        source = _Repository(repo, work)
        work.mkdir(exist_ok=True)
        if name := _choose_gguf(repo, source.files, choice):
            [whole] = source.fetch([name], announce=True)
        else:
            small = [name for name in Converter.FILES if name in source.files]
            weights = [name for name in source.files if re.fullmatch(r"model[-\dof]*\.safetensors", name)]
            if not weights:
                raise ConfigError(f"{repo} holds neither GGUF nor safetensors weights.")
            converter = Converter(repo, dict(zip(small, source.fetch(small), strict=True)))
            converter.write(source.fetch(weights, announce=True), whole := work / "converted")
        if not whole.is_relative_to(work):  # it stays in Hugging Face's own cache too
            whole = Path(shutil.copyfile(whole, work / "copied"))
        with whole.open("rb+") as file:
            os.fsync(file.fileno())
        whole.replace(target)
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        raise ConfigError(
            f"Hugging Face has no model {repo!r} that you may read (HTTP {error.response.status_code}). "
            "Check the name; for a private or gated model, set HF_TOKEN."
        ) from error


def _choose_gguf(repo: str, files: Sequence[str], choice: str) -> str | None:
    ggufs = [name for name in files if name.endswith(".gguf") and "mmproj" not in name.lower()]
    single = sorted((name for name in ggufs if not re.search(r"-\d+-of-\d+\.gguf$", name)), key=len)
    for wanted in [choice.lower()] if choice else [*_PREFERRED, ""]:
        for name in single:
            if wanted in name.lower():
                return name
    if choice or ggufs:
        raise ConfigError(
            f"{repo} has no single GGUF file named like {choice or '*'!r}. "
            f"It has: {', '.join(ggufs) or 'none'}."
        )
    return None


class _Repository:
    def __init__(self, repo: str, work: Path) -> None:
        info = hf.model_info(repo, timeout=30)
        self.repo, self.revision, self.work = repo, info.sha, work
        self.files = [file.rfilename for file in info.siblings or ()]

    def fetch(self, names: Sequence[str], announce: bool = False) -> list[Path]:
        paths, missing = [], {}
        for name in names:
            cached = hf.try_to_load_from_cache(self.repo, name, revision=self.revision)
            if isinstance(cached, str):
                paths.append(Path(cached))
                continue
            url = hf.hf_hub_url(self.repo, name, revision=self.revision)
            # Named by revision too, so that parts of two versions are never joined.
            paths.append(self.work / hashlib.sha256(url.encode()).hexdigest()[:16])
            paths[-1].touch()
            missing[paths[-1]] = url, hf.get_hf_file_metadata(url)
        total = sum(metadata.size or 0 for _, metadata in missing.values())
        done = sum(path.stat().st_size for path in missing)
        if announce := announce and done < total:
            size = tqdm.format_sizeof(total - done, "B")
            print(f"Downloading {self.repo} from Hugging Face, once: {size}.", file=sys.stderr, flush=True)
        with tqdm(total=total, initial=done, unit="B", unit_scale=True, disable=not announce) as bar:
            for path, (url, metadata) in missing.items():
                # hf_hub_download would start again from the first byte in each new process.
                with path.open("ab") as file:
                    http_get(
                        url,
                        file,
                        resume_size=file.tell(),
                        expected_size=metadata.size,
                        headers=build_hf_headers(),
                        _tqdm_bar=bar,
                    )
                _verify(path, metadata.etag or "")
        return paths


def _verify(path: Path, etag: str) -> None:
    """The tag of a large file is its SHA-256."""
    with path.open("rb") as file:
        intact = len(etag) != 64 or hashlib.file_digest(file, "sha256").hexdigest() == etag
    if not intact:
        path.unlink()
        raise OSError("the file arrived damaged")
