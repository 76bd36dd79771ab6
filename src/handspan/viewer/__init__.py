"""The viewer: every stored run in a browser, and a chat with an agent."""

from handspan.runtime.extras import require

require("starlette", "server")

from handspan.viewer.app import create_viewer  # noqa: E402

__all__ = ["create_viewer"]
