"""An agent behind HTTP: handspan's own API, OpenAI's Chat Completions and AG-UI."""

from handspan.runtime.extras import require

require("starlette", "server")

from handspan.server.app import App, create_app  # noqa: E402

__all__ = ["App", "create_app"]
