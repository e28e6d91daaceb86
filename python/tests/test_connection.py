import multiprocessing
import pickle
import subprocess
import sys

import pytest
from services import PROCESS_TIMEOUT_SECONDS

import cdfsql

MY_BOAT = "SELECT external_id FROM main.sailboat_sailboat_1.vessel WHERE name = 'MyBoat' ORDER BY 1"


@pytest.fixture
def expected_rows(demo):
    rows = demo.sql(MY_BOAT).fetchall()
    assert rows
    return rows


@pytest.fixture
def cognite_client(simulator):
    from cognite.client import ClientConfig, CogniteClient, global_config

    global_config.disable_pypi_version_check = True

    def create_client(credentials):
        keys = simulator.keys
        return CogniteClient(ClientConfig("tests", keys["project"], credentials, base_url=simulator.base_url))

    return create_client


def test_connect_accepts_config_with_bom_and_crlf(simulator, expected_rows, tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(simulator.config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert cdfsql.connect(path).sql(MY_BOAT).fetchall() == expected_rows
    assert cdfsql.connect(str(path)).sql(MY_BOAT).fetchall() == expected_rows


def test_connects_from_the_environment(simulator, expected_rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cdfsql.InterfaceError, match=r"cdfsql\.demo\(\)"):
        cdfsql.connect()
    monkeypatch.setenv("CDFSQL_CONFIG", str(simulator.config))
    assert cdfsql.connect().sql(MY_BOAT).fetchall() == expected_rows


def test_cognite_client_supplies_tokens_and_exports_credentials(
    simulator, cognite_client, expected_rows, monkeypatch
):
    from cognite.client.credentials import OAuthClientCredentials, Token

    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    keys = simulator.keys
    scopes = [f"https://{keys['cdf_cluster']}.cognitedata.com/.default"]
    oauth_credentials = OAuthClientCredentials(
        keys["token_url"], keys["client_id"], keys["client_secret"], scopes
    )
    con = cdfsql.connect(cognite_client(oauth_credentials))
    assert con.sql(MY_BOAT).fetchall() == expected_rows
    assert con.credentials()["client_secret"] == keys["client_secret"]
    assert cdfsql.connect(con.credentials()).sql(MY_BOAT).fetchall() == expected_rows

    token = oauth_credentials.authorization_header()[1].removeprefix("Bearer ")
    exported = cdfsql.connect(cognite_client(Token(lambda: token))).credentials()
    assert exported["token"] == token
    assert cdfsql.connect(exported).sql(MY_BOAT).fetchall() == expected_rows


def test_cognite_client_without_scopes_exports_client_credentials(simulator, cognite_client, expected_rows):
    from cognite.client.credentials import OAuthClientCredentials

    client = {key: simulator.keys[key] for key in ("token_url", "client_id", "client_secret")}
    exported = cdfsql.connect(cognite_client(OAuthClientCredentials(**client, scopes=None))).credentials()
    assert exported == client | {
        "provider": "cdf",
        "project": simulator.keys["project"],
        "base_url": simulator.base_url,
    }
    assert cdfsql.connect(exported).sql(MY_BOAT).fetchall() == expected_rows


@pytest.mark.parametrize(
    ("text", "position"), [("SELECT 1;\nSELECT * FROM vesel", (2, 15)), ("SELECT 1 +\n  , 2", (2, 3))]
)
def test_error_has_position(demo, text, position):
    with pytest.raises(cdfsql.ProgrammingError, match=r"\(line 2, column \d+\)") as raised:
        demo.sql(text)
    assert pickle.loads(pickle.dumps(raised.value)).position == position


def test_a_failing_token_source_is_reported(cognite_client):
    from cognite.client.credentials import Token

    def raise_error():
        raise RuntimeError("the vault is sealed")

    with pytest.raises(cdfsql.OperationalError, match="the vault is sealed"):
        cdfsql.connect(cognite_client(Token(raise_error))).sql(MY_BOAT)


def test_invalid_secret_is_redacted_from_error(simulator):
    con = cdfsql.connect({**simulator.keys, "client_secret": "hunter2-wrong"})
    with pytest.raises(cdfsql.OperationalError) as raised:
        con.sql(MY_BOAT)
    assert "hunter2" not in f"{raised.value} {raised.value!r} {con!r} {con.config!r}"


@pytest.mark.parametrize(
    ("source", "message"),
    [(42, "cannot connect with"), ("no-such.toml", "no-such.toml"), ({"cdf_cluster": "x"}, "project")],
)
def test_invalid_settings_raise_interface_error(source, message):
    with pytest.raises(cdfsql.InterfaceError, match=message):
        cdfsql.connect(source)


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf")])
def test_demo_rejects_invalid_scale(scale):
    with pytest.raises(cdfsql.InterfaceError, match="scale"):
        cdfsql.demo(scale=scale)


def test_errors_survive_pickling(demo):
    with pytest.raises(cdfsql.ProgrammingError) as raised:
        demo.sql("SELECT * FROM vesel")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.sqlstate) == (cdfsql.ProgrammingError, "42P01")
    assert "vessel" in copy.hint.lower()


def test_closed_connection_raises_interface_error(con):
    result = con.sql("SELECT 1")
    con.close()
    con.close()
    for operation in (lambda: con.sql("SELECT 1"), con.cursor, result.to_arrow):
        with pytest.raises(cdfsql.InterfaceError, match="closed"):
            operation()


def test_a_result_keeps_its_demo_running(expected_rows):
    assert cdfsql.demo().sql(MY_BOAT).fetchall() == expected_rows


def test_query_writes_no_store_and_view_persists(simulator, expected_rows, tmp_path):
    home = tmp_path / "home"
    con = cdfsql.connect(simulator.keys, home=home)
    con.sql(MY_BOAT).fetchall()
    assert not home.exists()
    assert con.sql(f"CREATE SCHEMA reports; CREATE VIEW reports.mine AS {MY_BOAT}").status == "CREATE VIEW"
    assert (
        sorted(cdfsql.connect(simulator.keys, home=home).sql("SELECT * FROM reports.mine")) == expected_rows
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_needs_its_own_connection(demo, expected_rows):
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def run_child():
        try:
            demo.sql(MY_BOAT)
        except cdfsql.InterfaceError as error:
            results.put((str(error), cdfsql.connect(demo.credentials()).sql(MY_BOAT).fetchall()))

    process = context.Process(target=run_child, daemon=True)
    process.start()
    message, rows = results.get(timeout=PROCESS_TIMEOUT_SECONDS)
    process.join(timeout=PROCESS_TIMEOUT_SECONDS)
    assert "fork" in message
    assert rows == expected_rows


def test_the_command_keeps_its_output_and_exit_codes():
    def run_command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "cdfsql", *arguments],
            capture_output=True,
            text=True,
            timeout=PROCESS_TIMEOUT_SECONDS,
        )

    completed = run_command("demo", "--format", "csv", "SELECT 5 / 2 AS half")
    assert (completed.returncode, completed.stdout.splitlines()) == (0, ["half", "2.5"])
    assert run_command("demo", "SELECT * FROM nowhere").returncode == 1
    assert run_command("no-such-command").returncode == 2


def test_max_staleness_reuses_a_read(simulator, expected_rows):
    connection = cdfsql.connect(simulator.config, max_staleness="1h")
    assert connection.sql(MY_BOAT).fetchall() == expected_rows
    with simulator.count_requests() as request_counts:
        assert connection.sql(MY_BOAT).fetchall() == expected_rows
    assert request_counts == {}
    with pytest.raises(cdfsql.Error, match="max_staleness cannot be '5'"):
        cdfsql.connect(simulator.config, max_staleness="5")
