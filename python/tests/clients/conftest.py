"""A simulator, `cdfsql serve` and a real PostgreSQL with the same rows, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from conftest import ROOT, require_dependency
from services import PROCESS_TIMEOUT_SECONDS, start_server, start_simulator

from . import trace_fixtures
from .replay import read_tables

PASSWORD = "only-for-this-test"

# PostgreSQL has this function only with TimescaleDB.
TIME_BUCKET = """
CREATE FUNCTION time_bucket(width interval, at timestamptz) RETURNS timestamptz
RETURN date_bin(width, at, timestamptz '2000-01-03 00:00+00')
"""


@pytest.fixture(scope="session")
def find_program():
    """Finds a program or a file. A missing one skips the test, but fails it in CI."""

    def find_path(name):
        path = shutil.which(name) or name
        require_dependency(Path(path).exists(), name)
        return str(path)

    return find_path


@pytest.fixture(scope="session")
def trace_directory(find_program):
    return Path(find_program(ROOT.parent / "shared" / "client-traces"))


@pytest.fixture(scope="session")
def cdfsql_bin(find_program):
    return find_program(os.environ.get("CDFSQL_BIN", ROOT / "target" / "debug" / "cdfsql"))


@dataclass
class Database:
    port: int
    user: str = "analyst"
    password: str = PASSWORD

    @property
    def url(self):
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/cdf"

    def open_connection(self, autocommit=True, **settings):
        return psycopg.connect(self.url, autocommit=autocommit, **settings)


@pytest.fixture(scope="package")
def simulator(cdfsql_bin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulator")
    model = directory / "model.json"
    model.write_text(json.dumps(trace_fixtures.build_model()))
    with start_simulator([cdfsql_bin], directory, "--model", model) as simulator:
        yield simulator


@pytest.fixture(scope="package")
def start_cdfsql_server(cdfsql_bin, simulator, tmp_path_factory):
    """Starts a server whose home has the traces' views, and one user who may read and create."""
    global_options = [
        "--config",
        simulator.config,
        "--home",
        tmp_path_factory.mktemp("home"),
        "--catalog",
        "cdf",
    ]
    user = (
        f"CREATE USER analyst PASSWORD '{PASSWORD}'; GRANT USAGE,"
        " SELECT, EXECUTE, CREATE ON CATALOG cdf TO analyst"
    )
    subprocess.run(
        [cdfsql_bin, "query", *global_options, "--dialect", "postgres", trace_fixtures.VIEWS + user],
        check=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )
    # Without the cache, request counts do not depend on which tests ran earlier.
    command = [cdfsql_bin, "serve", *global_options, "--max-cache-mb", "0", "--listen", "127.0.0.1:0"]
    return lambda log: start_server(command, log)


@pytest.fixture(scope="package")
def server(start_cdfsql_server, tmp_path_factory):
    with start_cdfsql_server(tmp_path_factory.mktemp("server") / "log") as (_, port):
        yield Database(port)


@pytest.fixture(scope="package")
def postgres(find_program, trace_directory):
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    bin_directory = Path(find_program(installed[0] if installed else "initdb")).resolve().parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        database = Database(probe.getsockname()[1])
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_tool(tool, *arguments):
            command = [bin_directory / tool, "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(
                command,
                check=True,
                user=user,
                cwd=directory,
                stdout=subprocess.DEVNULL,
                timeout=PROCESS_TIMEOUT_SECONDS,
            )

        Path(directory, "password").write_text(PASSWORD)
        auth_options = ["--auth=scram-sha-256", f"--username={database.user}", "--pwfile=password"]
        run_tool("initdb", "--no-sync", "--locale=C", "--encoding=UTF8", *auth_options)
        options = f"-h 127.0.0.1 -p {database.port} -k '' -c fsync=off -c timezone=UTC"
        run_tool("pg_ctl", "start", "--wait", "--log=log", "--options", options)
        try:
            with database.open_connection(dbname="postgres") as connection:
                connection.execute("CREATE DATABASE cdf")
            with database.open_connection() as connection:
                connection.execute(read_tables(trace_directory / "README.md") + TIME_BUCKET)
            yield database
        finally:
            run_tool("pg_ctl", "stop", "--mode=immediate")
