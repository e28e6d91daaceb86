"""`cdfsql mcp`, with the official client."""

import asyncio
import json
import sys

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

TIMEOUT_SECONDS = 120


@pytest.fixture
def run_client(con, demo_config, tmp_path):
    """Runs `operation` with a client of a new server, which has the home directory of `con`."""

    def run_client(operation, *options):
        arguments = ["-m", "cdfsql", "mcp", "--config", str(demo_config), "--home", con.home, *options]
        server = StdioServerParameters(
            command=sys.executable, args=arguments, env={"PYTHONPATH": ":".join(sys.path)}
        )

        async def run_operation():
            with (tmp_path / "audit.log").open("w") as log:
                async with stdio_client(server, log) as streams, ClientSession(*streams) as client:
                    await client.initialize()
                    return await operation(client)

        return asyncio.run(asyncio.wait_for(run_operation(), TIMEOUT_SECONDS))

    return run_client


async def call_tool(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content[0].text
    return json.loads(result.content[0].text, parse_float=str)


async def expect_error(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error, result.content[0].text
    return result.content[0].text


def test_the_catalog_tools_lead_to_a_query_that_runs(run_client, tmp_path):
    async def explore_catalog(client):
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {
            "query",
            "explain",
            "list_tables",
            "describe_table",
            "search",
        }
        assert all(tool.annotations.read_only_hint for tool in tools)
        names = [table["name"] for table in (await call_tool(client, "list_tables"))["tables"]]
        assert "cdf_models.time_series_datapoints" in names
        matches = (await call_tool(client, "search", query="SPEED_TS"))["tables"]
        vessel = await call_tool(client, "describe_table", table="vessel")
        assert vessel["name"] in names
        assert vessel["name"] in [table["name"] for table in matches]
        joins = [relation["join"] for relation in vessel["relations"] if "join" in relation]
        assert joins
        for join in joins:
            assert (await call_tool(client, "query", sql=f"SELECT b.instance_id {join} LIMIT 1"))[
                "count"
            ] <= 1
        function = await call_tool(client, "describe_table", table="small_boat_udtf")
        assert {"name": "_row_limit", "type": "bigint"} in function["parameters"]
        assert "did you mean" in await expect_error(client, "describe_table", table="Vesel")
        assert 'did you mean "name"' in await expect_error(client, "query", sql="SELECT nmae FROM Vessel")
        plan = await call_tool(client, "explain", sql="SELECT name FROM Vessel WHERE name = 'MyBoat'")
        assert "MyBoat" in "".join(plan["plan"])

    run_client(explore_catalog)
    records = [json.loads(line) for line in (tmp_path / "audit.log").read_text().splitlines()]
    assert ("mcp", "SELECT nmae FROM Vessel", "42703") in [
        (record.get("application"), record.get("statement"), record.get("sqlstate")) for record in records
    ]


def test_describe_table_agrees_with_information_schema(run_client, con):
    facts = con.sql(
        "SELECT table_schema, table_name, column_name, unit, enum_values, comment "
        "FROM information_schema.columns WHERE unit IS NOT NULL OR enum_values IS NOT NULL"
    ).fetchall()
    assert any(fact[3] for fact in facts)
    assert any(fact[4] for fact in facts)

    async def compare_facts(client):
        for schema, table, name, *expected in facts:
            description = await call_tool(client, "describe_table", table=f"`{schema}`.`{table}`")
            [column] = [column for column in description["columns"] if column["name"] == name]
            assert [column.get(key) for key in ("unit", "enum_values", "description")] == expected

    run_client(compare_facts)


def test_only_single_queries_run(run_client, con, simulator, tmp_path):
    (tmp_path / "tags.csv").write_text("tag\nprivate\n")

    async def send_statements(client):
        for sql, expected_message in [
            ("SET statement_timeout = 0", "only a single read-only query"),
            ("CREATE USER intruder", "only a single read-only query"),
            ("CREATE TEMP TABLE t AS SELECT 1", "only a single read-only query"),
            ("CACHE TABLE Vessel", "only a single read-only query"),
            ("SELECT 1; CREATE USER intruder", "expected one statement"),
            (f"SELECT * FROM '{tmp_path}/tags.csv'", "cannot read local files"),
            (f"SELECT * FROM vessel_udtf(base_url => '{con.config.base_url}')", "cannot pass base_url"),
        ]:
            for tool in ("query", "explain"):
                assert expected_message in await expect_error(client, tool, sql=sql)
        assert "max_rows" in await expect_error(client, "query", sql="SELECT 1", max_rows=5000)
        assert "not a valid name" in await expect_error(client, "describe_table", table="Vessel; SELECT 1")

    run_client(send_statements)
    assert con.sql("SHOW USERS").fetchall() == []


def test_limits_apply_to_every_call(run_client):
    async def exceed_limits(client):
        sql = "SELECT id, 12345678901234567.891 AS exact FROM range({})"
        complete = await call_tool(client, "query", sql=sql.format(3))
        assert complete["rows"][2] == {"id": 2, "exact": "12345678901234567.891"}
        assert "truncated" not in complete
        for limit_clause in ("", " LIMIT 900"):
            partial = await call_tool(client, "query", sql=sql.format(10**12) + limit_clause)
            assert (partial["truncated"], partial["rows"]) == (True, complete["rows"])
        wide = await client.call_tool("query", {"sql": "SELECT repeat('é', 400) AS text FROM range(3)"})
        assert len(wide.content[0].text.encode()) <= 2048
        assert json.loads(wide.content[0].text)["truncated"]
        sql = "SELECT count(*) FROM SmallBoat a JOIN Vessel b ON reverse(a.name) = upper(b.name)"
        assert "request" in await expect_error(client, "query", sql=sql)

    run_client(exceed_limits, "--max-rows", "3", "--max-response-kb", "2", "--max-cdf-requests", "1")

    async def exceed_timeout(client):
        return await expect_error(client, "query", sql="SELECT max(id % 7) FROM range(1000000000000000)")

    assert "statement_timeout" in run_client(exceed_timeout, "--statement-timeout", "0.1")


def test_a_user_sees_only_what_is_granted(run_client, con):
    con.sql(
        "CREATE USER assistant; CREATE SCHEMA shared; "
        "CREATE VIEW shared.boats AS SELECT name FROM Vessel WHERE name = 'MyBoat'; "
        "GRANT USAGE ON CATALOG main TO assistant; GRANT USAGE, SELECT ON SCHEMA shared TO assistant"
    )

    async def read_as_user(client):
        assert (await call_tool(client, "list_tables"))["tables"] == [
            {"name": "shared.boats", "kind": "table"}
        ]
        assert (await call_tool(client, "search", query="vessel"))["tables"] == []
        assert (await call_tool(client, "query", sql="SELECT * FROM shared.boats"))["rows"] == [
            {"name": "MyBoat"}
        ]
        assert "speed" not in await expect_error(client, "describe_table", table="Vessel")
        await expect_error(client, "query", sql="SELECT * FROM Vessel")

    run_client(read_as_user, "--as", "assistant")


def test_search_returns_the_best_matches_of_a_view(run_client):
    async def search_view(client):
        result = await call_tool(client, "search", table="Vessel", query="MyBoat")
        assert (result["rows"][0]["rank"], result["rows"][0]["name"]) == (1, "MyBoat")
        assert (await call_tool(client, "search", table="Vessel", query="zzz') --\\"))["rows"] == []

    run_client(search_view)
