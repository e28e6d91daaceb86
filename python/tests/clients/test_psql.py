import os
import subprocess

import pytest


@pytest.fixture
def run_psql(server, find_program):
    def run_command(command):
        arguments = [
            find_program("psql"),
            server.url,
            "--no-psqlrc",
            "--no-align",
            "--tuples-only",
            "--command",
            command,
        ]
        completed = subprocess.run(
            arguments, capture_output=True, text=True, timeout=120, env={"PATH": os.environ["PATH"]}
        )
        assert (completed.returncode, completed.stderr) == (0, "")
        return [line.split("|") for line in completed.stdout.splitlines()]

    return run_command


def test_lists_schemas(run_psql):
    assert {"cdf_models", "fleet", "fleet_fleet_1"} <= {name for name, _ in run_psql(r"\dn")}
    assert [row[-1] for row in run_psql(r"\dn+ fleet_fleet_1")] == ["Boats and their owners"]


@pytest.mark.parametrize("command", [r"\dt", r"\d"])
def test_lists_tables(run_psql, command):
    tables = [row[:3] for row in run_psql(command)]
    assert ["fleet_fleet_1", "SmallBoat", "table"] in tables
    assert ["cdf_models", "time_series_datapoints", "table"] in tables


def test_lists_the_tables_of_a_schema_with_their_descriptions(run_psql):
    assert [(row[1], row[-1]) for row in run_psql(r"\dt+ fleet_fleet_1.*")] == [
        ("SmallBoat", "A small boat"),
        ("owner", ""),
    ]


def test_describes_a_table(run_psql):
    columns = {row[0]: (row[1], row[3]) for row in run_psql(r'\d fleet_fleet_1."SmallBoat"')}
    assert columns["space"] == ("text", "not null")
    assert columns["length"] == ("double precision", "")
    assert columns["tags"] == ("text[]", "")
    assert columns["updated"] == ("timestamp with time zone", "")
    comments = {row[0]: row[-1] for row in run_psql(r'\d+ fleet_fleet_1."SmallBoat"')}
    assert comments["length"] == "Length overall"


def test_lists_databases_functions_and_roles(run_psql):
    assert [row[0] for row in run_psql(r"\l")] == ["cdf"]
    [(_, name, result, arguments, _)] = run_psql(r"\df cdf_models.time_series_latest*")
    assert name.endswith("_udtf")
    assert "double precision" in result
    assert "instance_ids" in arguments
    assert [row[0] for row in run_psql(r"\du")] == ["administrator", "analyst"]


def test_a_filtered_count_is_one_request(run_psql, simulator):
    with simulator.count_requests() as requests:
        assert run_psql("SELECT count(*) FROM fleet_fleet_1.SmallBoat WHERE space = 'a' AND name = 'n1'") == [
            ["4"]
        ]
    assert requests == {"aggregate_requests": 1}


def test_copies_a_query_to_a_file(run_psql, tmp_path):
    path = tmp_path / "boats.csv"
    query = 'SELECT crew, tags FROM fleet."SmallBoat" WHERE crew < 3 ORDER BY 1'
    assert run_psql(rf"\copy ({query}) TO '{path}' CSV HEADER") == [["COPY 2"]]
    assert path.read_text() == 'crew,tags\n1,"{x,y}"\n2,"{x,y}"\n'
