"""Finds a model's GGUF file, and fetches it the first time."""

import os
import re
import shutil
import sys
from pathlib import Path

import platformdirs

from handspan.runtime.extras import require
from handspan.types.errors import ConfigError, ModelError

DEFAULT_REPO = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)


def ensure_gguf(source: str = DEFAULT_REPO) -> Path:
    """Return the file of a path, or of `owner/name[:QUANT]` on Hugging Face. Only a first use goes online."""
    path, repo = Path(os.path.expanduser(source)), _REPO.fullmatch(source)
    if not repo or repo[1].lower().endswith(".gguf") or os.path.exists(path):
        if not os.path.isfile(path):
            raise ConfigError(
                f"There is no model file {source!r}. Give the path of a GGUF file, "
                "or a Hugging Face repository as owner/name."
            )
        return path.resolve()
    cache = os.environ.get("HANDSPAN_CACHE") or platformdirs.user_cache_dir("handspan")
    target = Path(os.path.expanduser(cache), "models", re.sub("[/:]", "--", source.lower()) + ".gguf")
    if not os.path.isfile(target):
        _install(repo[1], repo[2] or "", target)
    return target


def _install(repo: str, choice: str, target: Path) -> None:
    filelock, hub = require("filelock", "local"), require("handspan.models.local.hub", "local")
    work, lock = target.with_suffix(".parts"), filelock.FileLock(target.with_suffix(".lock"))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            print(f"Waiting for another process that is fetching {repo}.", file=sys.stderr, flush=True)
            lock.acquire()
        if not target.is_file():
            hub.install(repo, choice, target, work)
            shutil.rmtree(work)
    except ConfigError:
        raise
    except Exception as error:  # the errors of the network library change with its version
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(
            f"Could not fetch {repo} into {target.parent}: {cause}. Check the network and the disk, "
            "and run this again: it goes on from where it stopped."
        ) from error
    finally:
        lock.release()
