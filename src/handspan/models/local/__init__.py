"""The embedded model: llama.cpp in this process, with no key and no account."""

from handspan.models.local.engine import WINDOW, Engine, import_llama, load
from handspan.models.local.turn import Turn
from handspan.models.local.weights import DEFAULT_REPO, ensure_gguf
from handspan.runtime.threads import in_thread
from handspan.types.errors import ModelError
from handspan.types.messages import AssistantMessage
from handspan.types.model import Model, Reply, Request

__all__ = ["LocalModel"]


class LocalModel(Model):
    """`source` is a GGUF file, or a Hugging Face repository. It is fetched and loaded on first use."""

    free = True

    def __init__(self, source: str | None = None) -> None:
        self.source = source or DEFAULT_REPO
        self.name = f"local:{self.source}"
        self.window = WINDOW
        self._engine: Engine | None = None

    async def respond(self, request: Request) -> Reply:
        for message in request.messages:
            if not isinstance(message, AssistantMessage) and message.media:
                raise ModelError(
                    f"The model {self.name} reads only text, and was given {message.media[0].media_type}. "
                    "Use a model that takes images and PDFs, or pass their content as text."
                )
        if self._engine is None:
            self._engine = await in_thread(self._load)
            self.window = self._engine.window
        return await Turn(self._engine, request).take(self.name)

    def _load(self) -> Engine:
        import_llama()  # before gigabytes are fetched for an engine that is not installed
        return load(ensure_gguf(self.source))
