"""Every interface shows the notice of a statement that matches nothing by mistake."""

import subprocess
import sys

import psycopg
import pytest
from services import PROCESS_TIMEOUT_SECONDS, start_server

# One notice is known when the statement is planned, and the other only once CDF has answered.
MISTAKES = pytest.mark.parametrize(
    ("sql", "message", "hint"),
    [
        (
            "SELECT name FROM CogniteTimeSeries WHERE type = 'number'",
            "is not a value of the enum",
            "'numeric'",
        ),
        (
            "SELECT value FROM time_series_datapoints WHERE instance_id IN ('a:b', 'a:c')",
            "2 time series do not exist",
            "CogniteTimeSeries",
        ),
    ],
)


def build_command(name, config, home):
    return [sys.executable, "-m", "cdfsql", name, "--config", config, "--home", home]


@MISTAKES
def test_python_warns(demo, sql, message, hint):
    with pytest.warns(Warning, match=f"(?s){message}.*{hint}"):
        assert demo.sql(sql).to_arrow().num_rows == 0


@MISTAKES
def test_command_line_writes_to_standard_error(demo_config, tmp_path, sql, message, hint):
    result = subprocess.run(
        [*build_command("query", demo_config, tmp_path), "--format", "jsonl", sql],
        capture_output=True,
        text=True,
        check=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )
    assert result.stdout == ""
    assert message in result.stderr
    assert hint in result.stderr


@pytest.fixture(scope="module")
def server_url(demo_config, tmp_path_factory):
    home = tmp_path_factory.mktemp("notices")
    setup = "CREATE USER reader PASSWORD 'only-for-this-test'; GRANT USAGE, SELECT ON CATALOG main TO reader"
    subprocess.run(
        [*build_command("query", demo_config, home), setup], check=True, timeout=PROCESS_TIMEOUT_SECONDS
    )
    command = [*build_command("serve", demo_config, home), "--listen", "127.0.0.1:0"]
    with start_server(command, home / "log") as (_, port):
        yield f"postgresql://reader:only-for-this-test@127.0.0.1:{port}/main"


@MISTAKES
@pytest.mark.parametrize("is_prepared", [False, True])
def test_server_sends_one_notice_response(server_url, is_prepared, sql, message, hint):
    notices = []
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.add_notice_handler(
            lambda notice: notices.append((notice.message_primary, notice.message_hint))
        )
        assert connection.execute(sql, prepare=is_prepared).fetchall() == []
    [(actual_message, actual_hint)] = notices
    assert message in actual_message
    assert hint in actual_hint
