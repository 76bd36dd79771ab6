"""A server that is a child process, which must not outlive this one."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import anyio
from mcp.client.stdio import StdioServerParameters, stdio_client

from handspan.runtime.secrets import redact
from handspan.sources.http.templates import expand_environment
from handspan.sources.mcp_client.transports import MAX_REPLY_BYTES, expanded_values, log, too_long
from handspan.types.errors import ConfigError

if TYPE_CHECKING:
    from handspan.sources._mcp import Address

# Waits for the end of its input, which comes when this process ends, however it ends.
_WATCHDOG = 'read -r _; sleep 1; kill -s TERM -- "-$0" && sleep 2 && kill -s KILL -- "-$0"'


class Stdio:
    def __init__(self, address: "Address") -> None:
        self.address = address
        self.label = f"The MCP server {_shortened(' '.join([str(address.command), *_public(address)]))!r}"
        self.overflowed = False  # the connection was ended for a reply past the limit
        self._last_words: deque[str] = deque(maxlen=8)
        self._process: Any = None

    @property
    def exited(self) -> bool:
        if self._process is None:
            return False
        if self._process.returncode is not None or not hasattr(os, "waitid"):
            return self._process.returncode is not None
        try:  # the loop hears of a death late, and a write sent meanwhile would have an unknown outcome
            return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return True

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        parameters = self._parameters()
        reading, writing = os.pipe()
        reader = threading.Thread(target=self._read_errors, args=(reading,), name="handspan-mcp", daemon=True)
        reader.start()
        watchdog = None
        try:
            with open(writing, "w") as errors:
                opening = stdio_client(parameters, errors)
                async with opening as streams:
                    errors.close()
                    # The SDK has no public way to the process that it started.
                    self._process = opening.gen.ag_frame.f_locals.get("process")  # type: ignore[attr-defined]
                    if self._process is not None:
                        self._limit_lines(self._process.stdout)
                    watchdog = self._watch()
                    yield streams
        finally:
            with anyio.CancelScope(shield=True):
                if watchdog is not None:
                    await self._sweep(watchdog)
                for _ in range(50):  # not `join` on a thread, since none can be started at exit
                    if not reader.is_alive():
                        break
                    await anyio.sleep(0.01)

    def explain(self, error: BaseException) -> str:
        said = " It said:\n" + "\n".join(self._last_words) if self._last_words else ""
        if self.overflowed:
            return f"{too_long()}."
        if isinstance(error, TimeoutError):
            return f"Check that it speaks MCP on its standard input and output.{said}"
        if self.exited and (self._process.returncode or 0) > 0:
            return (
                f"It exited with status {self._process.returncode}. Run the command by hand to see why.{said}"
            )
        return f"{str(error).rstrip('.') or type(error).__name__}. Run the command by hand to see why.{said}"

    def _parameters(self) -> StdioServerParameters:
        command = expand_environment(str(self.address.command))
        cwd = self.address.cwd and expand_environment(self.address.cwd)
        env = expanded_values(self.address.env)
        if cwd and not os.path.isdir(cwd):
            raise ConfigError(f"Its folder {cwd} does not exist. Check cwd.")
        program = os.path.join(cwd or "", command) if os.path.dirname(command) else command
        if not shutil.which(program, path=env.get("PATH")):
            if " " in command and not os.path.exists(program):
                raise ConfigError("command is the program alone. Put its arguments in args.")
            raise ConfigError(f"The program {command!r} was not found. Install it, or give its full path.")
        args = [expand_environment(arg) for arg in self.address.args]
        return StdioServerParameters(command=command, args=args, env=env, cwd=cwd)

    def _limit_lines(self, output: Any) -> None:
        """The SDK keeps a line in memory however long it grows. A reply is one line."""
        receive, length = output.receive, 0

        async def limited(*size: int) -> bytes:
            nonlocal length
            chunk: bytes = await receive(*size)
            first, newline, _ = chunk.partition(b"\n")
            if length + len(first) > MAX_REPLY_BYTES and not self.overflowed:
                self.overflowed = True
                raise anyio.BrokenResourceError
            length = len(chunk.rpartition(b"\n")[2]) if newline else length + len(chunk)
            return chunk

        output.receive = limited

    def _read_errors(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as stream:
            while line := stream.readline(1_000_000):
                if line := _shortened(redact(line.rstrip()), 500):
                    self._last_words.append(line)
                    log.info("%s says: %s", self.label, line)

    def _watch(self) -> subprocess.Popen[bytes] | None:
        """A killed Python runs no clean-up, and not every server exits when its input ends."""
        if sys.platform == "win32" or self._process is None or not os.path.exists("/bin/sh"):
            return None  # on Windows, the SDK's job object does this
        return subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )

    async def _sweep(self, watchdog: subprocess.Popen[bytes]) -> None:
        """End what the server started. The SDK does so only if the server itself had to be killed."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGTERM)
            for _ in range(20):
                await anyio.sleep(0.05)
                os.killpg(self._process.pid, 0)
            os.killpg(self._process.pid, signal.SIGKILL)
        with watchdog:
            watchdog.kill()


def _public(address: "Address") -> list[str]:
    """The leading arguments, which tell one `npx` from another. Keys come after options or in URLs."""
    names = [arg for arg in address.args[:2] if arg not in ("-y", "-m", "run")][:1]
    return [os.path.basename(name) for name in names if re.fullmatch(r"[\w@./\\][\w@./\\-]*", name)]


def _shortened(text: str, limit: int = 200) -> str:
    """One short line that is safe to print."""
    return "".join(char if char.isprintable() else " " for char in text[:limit])
