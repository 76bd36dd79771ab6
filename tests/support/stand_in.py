"""Runs a doc's code with every named model answering "ok", and no network beyond loopback.

stand_in.py python FILE, or stand_in.py handspan ARGUMENTS
"""

import ast
import asyncio
import inspect
import socket
import sys
from pathlib import Path
from types import ModuleType

from handspan.cli import main
from handspan.models.local import LocalModel
from handspan.models.remote import RemoteModel
from handspan.testing import ScriptedModel


async def respond(self, request):
    return await ScriptedModel("ok").respond(request)


def loopback_only(host, *args, real=socket.getaddrinfo, **kwargs):
    if host not in ("127.0.0.1", "localhost", "::1"):
        raise socket.gaierror(f"the docs' examples may not reach {host}")
    return real(host, *args, **kwargs)


def run_page(path):
    page = sys.modules["page"] = ModuleType("page")
    sys.path[0] = str(Path.cwd())
    code = compile(Path(path).read_text(), path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    async def run():
        outcome = eval(code, vars(page))
        if inspect.iscoroutine(outcome):
            await outcome
        for name, test in list(vars(page).items()):
            if name.startswith("test_") and inspect.iscoroutine(outcome := test()):
                await outcome

    asyncio.run(run())


if __name__ == "__main__":
    RemoteModel.respond = LocalModel.respond = respond
    socket.getaddrinfo = loopback_only
    if sys.argv[1] == "python":
        run_page(sys.argv[2])
    else:
        main(sys.argv[2:], prog_name="handspan")
