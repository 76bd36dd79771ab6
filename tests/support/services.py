"""Real Postgres and Temporal servers in temporary folders, for tests and benchmarks."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

PASSWORD = "s3cret-pw"  # too short to be masked as a known secret, so errors must leave it out themselves


class Missing(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _program(name, *folders):
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise Missing(f"{name} is not on PATH")
    return found


@contextlib.contextmanager
def _server(command, folder, is_ready, stop, **options):
    log = Path(folder, "log")
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, **options)
    try:
        deadline = time.monotonic() + 90
        while not is_ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


def _succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


@contextlib.contextmanager
def running_postgres():
    """Yield the URL of a new server."""
    programs = Path(_program("initdb", *glob.glob("/usr/lib/postgresql/*/bin"))).resolve().parent
    account = {"user": "nobody"} if os.geteuid() == 0 else {}  # Postgres refuses to run as root
    with tempfile.TemporaryDirectory(prefix="handspan-postgres-") as folder:
        Path(folder, "password").write_text(PASSWORD)
        if account:
            for path in (folder, f"{folder}/password"):
                shutil.chown(path, **account)
        setup = [
            "-D",
            "data",
            "-U",
            "handspan",
            "--pwfile",
            "password",
            "-A",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run([programs / "initdb", *setup], cwd=folder, check=True, capture_output=True, **account)
        port = str(free_port())
        with _server(
            [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""],
            folder,
            lambda: _succeeds(programs / "pg_isready", "-h", "127.0.0.1", "-p", port),
            signal.SIGQUIT,
            **account,
        ):
            yield f"postgresql://handspan:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextlib.contextmanager
def running_temporal():
    """Yield the address of a new development server."""
    temporal, port = _program("temporal"), str(free_port())
    address = f"127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory(prefix="handspan-temporal-") as folder,
        _server(
            [temporal, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port],
            folder,
            lambda: _succeeds(
                temporal, "operator", "namespace", "describe", "-n", "default", "--address", address
            ),
            signal.SIGKILL,
        ),
    ):
        yield address


def new_schema(server):
    """The URL of an empty place for a store. A schema is made far faster than a database."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{server}?application_name={name}&options=-csearch_path%3D{name}"


# Each test module that imports a fixture gets its own copy, so the servers are shared from here.
_running = {}


def _shared(request, start, module):
    pytest.importorskip(module)
    if start not in _running:
        stack = contextlib.ExitStack()
        request.config.add_cleanup(stack.close)
        try:
            _running[start] = stack.enter_context(start())
        except Missing as missing:
            pytest.skip(str(missing))
    return _running[start]


@pytest.fixture
def postgres_url(request):
    from handspan.stores import get_store

    url = new_schema(_shared(request, running_postgres, "psycopg"))
    yield url
    get_store(url).close()


@pytest.fixture
def temporal_address(request):
    return _shared(request, running_temporal, "temporalio")
