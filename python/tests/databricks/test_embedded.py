"""Embedded mode's views and functions on Spark, with the UDF bodies that were sent to the workspace."""

import json
import re
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from spark_warehouse import SparkWarehouse

import cdfsql
from cdfsql.databricks import Embedded, RegistrationWarning, ddl, generate_udtf_notebook, udf

BOATS = "`uc`.`boats`.SmallBoat"
ENGINE_BOATS = "main.sailboat_sailboat_v1.SmallBoat"
FLEET = "space = 'inst_sailboat_fleet_a'"


def to_multiset(rows):
    """Spark gives times in the local zone, without naming it."""

    def normalize_value(value):
        if isinstance(value, list):
            return tuple(map(normalize_value, value))
        return value.timestamp() if isinstance(value, datetime) else value

    return Counter(tuple(map(normalize_value, row)) for row in rows)


@pytest.fixture(scope="module")
def create_spark_generator(spark, wheel):
    """Makes a generator whose workspace runs its statements on Spark."""
    warehouses = []

    def create_spark_generator(model, connection, **options):
        warehouses.append(SparkWarehouse(spark, "`uc`.`boats`"))
        client, mode = warehouses[-1].workspace.client, Embedded(wheels=[wheel], **{"tasks": 2} | options)
        return generate_udtf_notebook(model, connection, client, "uc", "boats", mode=mode), warehouses[-1]

    yield create_spark_generator
    for warehouse in warehouses:
        warehouse.workspace.close()


@pytest.fixture(scope="module")
def registered_boats(create_spark_generator, demo):
    generator, warehouse = create_spark_generator(("sailboat", "Sailboat", "v1"), demo)
    assert generator.register_udtfs_and_views().failures == []
    return generator, warehouse


def test_a_view_has_the_engines_rows(registered_boats, demo):
    _, warehouse = registered_boats
    assert (
        to_multiset(warehouse.fetch_rows(f"SELECT * FROM {BOATS}"))
        == to_multiset(demo.sql(f"SELECT * FROM {ENGINE_BOATS}"))
        != to_multiset([])
    )


def test_all_types_and_special_names_are_preserved(create_spark_generator, boundary_project):
    connection, model = boundary_project
    generator, warehouse = create_spark_generator(model, connection)
    with pytest.warns(RegistrationWarning, match="2 of"):
        generator.register_udtfs_and_views()
    expected = connection.sql("SELECT * FROM Sample")
    assert warehouse.spark.table("Sample").columns == expected.columns
    assert to_multiset(warehouse.fetch_rows("SELECT * FROM Sample")) == to_multiset(expected)

    where = "a_timestamp >= TIMESTAMP '{}' AND a_date > DATE '1970-01-01' AND a_text <> {}"
    sample = "SELECT * FROM Sample WHERE " + where.format("2000-01-01", "'x'")
    assert ("many_int64", "ARRAY<BIGINT>") in generator.create_sql_function("since", sample).return_columns
    [(newest,)] = connection.sql("SELECT CAST(max(a_timestamp) AS STRING) FROM Sample")
    text = r"'it\'s \\ \"; --'"
    arguments = f"a_timestamp_gte => TIMESTAMP '{newest}', a_date_gt => NULL, a_text_ne => {text}"
    expected = connection.sql(f"SELECT * FROM Sample WHERE a_timestamp = '{newest}' AND a_text IS NOT NULL")
    assert (
        to_multiset(warehouse.fetch_rows(f"SELECT * FROM since({arguments})"))
        == to_multiset(expected)
        != to_multiset([])
    )


def test_quoted_string_round_trips(registered_boats):
    _, warehouse = registered_boats
    text = "it's `odd` \\ \\u0041 ${env:HOME} \\${x} $$ \n\"🚤"
    assert warehouse.fetch_rows(f"SELECT {ddl.quote_string(text)}") == [(text,)]


def test_a_count_function_is_one_aggregate_request(registered_boats, demo, simulator):
    generator, warehouse = registered_boats
    created = generator.create_sql_function(
        "boats_named", f"SELECT count(*) AS n FROM {BOATS} WHERE {FLEET} AND name = 'a'"
    )
    assert "SQL SECURITY DEFINER" in created.statement
    simulator.reset_state()
    actual = warehouse.fetch_rows(
        "SELECT count_externalId FROM boats_named(space => 'inst_sailboat_fleet_a', name => 'XBOX')"
    )
    counters = simulator.get_counters()
    assert (counters["aggregate_requests"], counters["instance_requests"]) == (1, 0)
    assert (
        actual
        == demo.sql(f"SELECT count(*) FROM {ENGINE_BOATS} WHERE {FLEET} AND name = 'XBOX'").fetchall()
        != [(0,)]
    )


def test_arrays_limits_and_sorts_reach_the_engine(registered_boats, demo):
    generator, warehouse = registered_boats
    query = "SELECT instance_id, aph_tod / 0.5 AS twice FROM {} WHERE space IN ({}) ORDER BY 1 DESC LIMIT {}"
    generator.create_sql_function("newest", query.format(BOATS, "'a', 'b'", 1), keep_select_list=True)
    spaces = "'inst_sailboat_fleet_a', 'inst_sailboat_fleet_b'"
    expected = demo.sql(query.format(ENGINE_BOATS, spaces, 3)).fetchall()
    assert warehouse.fetch_rows(f"SELECT * FROM newest(array({spaces}), 3)") == expected
    assert len(expected) == 3


def test_function_passes_max_staleness_to_its_udfs(registered_boats):
    generator, warehouse = registered_boats
    sample = f"SELECT max(name) FROM {BOATS} WHERE name = 'a'"
    assert "'1h'" in generator.create_sql_function("stale", sample, max_staleness="1h").statement
    assert warehouse.fetch_rows("SELECT * FROM stale('XBOX')") == [("XBOX",)]


def test_structs_and_maps_are_preserved(registered_boats):
    generator, warehouse = registered_boats
    nested = "named_struct('a b', name, 'x>`y', array(map(name, 1)), 'select', 2) AS s, map('k', name) AS m"
    sample = f"SELECT {nested} FROM {BOATS} WHERE name = 'a' LIMIT 1"
    generator.create_sql_function("nested", sample, keep_select_list=True)
    [(struct, mapping)] = warehouse.fetch_rows("SELECT * FROM nested('XBOX', 1)")
    assert struct.asDict() == {"a b": "XBOX", "x>`y": [{"XBOX": 1}], "select": 2}
    assert mapping == {"k": "XBOX"}


def test_a_rewritten_query_fetches_only_its_rows(registered_boats, demo, simulator):
    generator, warehouse = registered_boats
    rewritten = generator.rewrite_query(f"SELECT * FROM {BOATS} WHERE {FLEET} AND name IN ('XBOX', 'other')")
    rows = warehouse.fetch_rows(rewritten)
    # Once to see that it needs no slices, and once to read it.
    assert simulator.count_instance_rows() == 2 * len(rows) > 0
    assert to_multiset(rows) == to_multiset(
        demo.sql(f"SELECT * FROM {ENGINE_BOATS} WHERE {FLEET} AND name = 'XBOX'")
    )


def test_time_series_are_read_under_lateral(registered_boats, demo, simulator):
    _, warehouse = registered_boats
    [(start, end)] = demo.sql(
        "SELECT unix_timestamp(now() - INTERVAL 2 DAYS), unix_timestamp(now() - INTERVAL 1 DAY)"
    )
    query = f"""SELECT v.id, ts.timestamp, ts.value
        FROM (VALUES ('sailboat:my-speed-ts'), ('sailboat:unknown'), (NULL)) AS v(id)
        CROSS JOIN LATERAL (SELECT * FROM time_series_datapoints_udtf(
            instance_id => v.id, start => '{start}000', end => '{end}000')) ts"""
    credentials = ", ".join(f"{key} => '{simulator.keys[key]}'" for key in ("client_id", "client_secret"))
    actual = warehouse.fetch_rows(query.replace("_udtf(", f"_udtf({credentials}, "))
    assert to_multiset(actual) == to_multiset(demo.sql(query)) != to_multiset([])
    assert simulator.get_counters()["instance_requests"] == 0


def test_large_view_splits_contain_each_row_once(create_spark_generator, demo, large_view):
    model, view, rows = large_view
    generator, warehouse = create_spark_generator(
        model, demo, slice_values=len(demo.sql(f"SELECT * FROM {view}").columns) * rows // 4
    )
    generator.register_views()
    name = view.rpartition(".")[2]
    assert warehouse.fetch_rows(f"SELECT count(*), count(DISTINCT instance_id) FROM {name}") == [(rows, rows)]


@pytest.fixture(scope="module")
def large_view(demo):
    view = ENGINE_BOATS
    [(rows,)] = demo.sql(f"SELECT count(*) FROM {view}")
    return ("sailboat", "Sailboat", "v1"), view, rows


def build_request(statement, **changes):
    defaults = {"catalog": "main", "time_zone": "UTC", "slice_rows": 1000, "tasks": 8}
    return json.dumps(defaults | {"statement": statement} | changes)


def test_splits_match_target_size_and_share_concurrency_limit(simulator, large_view):
    _, view, rows = large_view
    request = build_request(f"SELECT instance_id FROM {view}", slice_rows=rows // 4)
    splits = udf.list_slices(simulator.keys, request)
    split_rows = [udf.read_slice(simulator.keys, request, split) for split in splits]
    assert len({line for lines in split_rows for line in lines}) == sum(map(len, split_rows)) == rows
    assert max(map(len, split_rows)) <= rows // 2
    assert sum(json.loads(split)[1] for split in splits) <= udf.PROJECT_CONCURRENCY_LIMIT


def test_oversized_result_raises_error(simulator, large_view, monkeypatch):
    _, view, _ = large_view
    with pytest.raises(cdfsql.OperationalError, match="too many for 8 tasks"):
        udf.list_slices(simulator.keys, build_request(f"SELECT * FROM {view}", slice_rows=1))
    monkeypatch.setattr(udf, "MAX_SPLIT_BYTES", 1000)
    request = build_request(f"SELECT instance_id FROM {view} ORDER BY 1")
    [split] = udf.list_slices(simulator.keys, request)
    with pytest.raises(cdfsql.OperationalError, match="one split exceeds"):
        udf.read_slice(simulator.keys, request, split)


def test_a_callers_settings_are_never_mixed_with_the_owners(simulator):
    def list_splits(**connection):
        return udf.list_slices(
            simulator.keys, build_request(f"SELECT count(*) FROM {ENGINE_BOATS}", connection=connection)
        )

    credentials = {key: simulator.keys[key] for key in ("client_id", "client_secret")}
    project = simulator.keys["project"]
    assert len(list_splits(**credentials, project=project, base_url=None, tenant_id=" ")) == 1
    for connection in (
        {"base_url": None},
        {"project": project, "base_url": f"{simulator.base_url}/elsewhere"},
    ):
        with pytest.raises(cdfsql.InterfaceError, match="caller's credentials, but client_id"):
            list_splits(**connection)
    with pytest.raises(cdfsql.OperationalError):
        list_splits(**credentials | {"client_secret": "incorrect"})
    # The owner's token_url is not used for another base_url, so these settings are incomplete.
    with pytest.raises(cdfsql.InterfaceError, match="tenant_id"):
        list_splits(**credentials, project=project, base_url=f"{simulator.base_url}/elsewhere")


def test_udtf_without_credentials_reads_nothing(registered_boats, simulator):
    _, warehouse = registered_boats
    with pytest.raises(Exception, match="needs the caller's credentials"):
        warehouse.fetch_rows("SELECT name FROM small_boat_udtf(name => 'XBOX')")
    assert simulator.get_counters()["instance_requests"] == 0


@pytest.mark.parametrize(
    "relation",
    [
        "SmallBoat",
        "small_boat_udtf(name => 'XBOX')",
        "(SELECT string(id) AS n FROM range(3)) v, LATERAL (SELECT * FROM small_boat_udtf(name => v.n))",
    ],
)
def test_splits_are_broadcast_so_that_a_stage_retry_cannot_list_them_again(registered_boats, relation):
    _, warehouse = registered_boats
    plan = warehouse.spark.sql(f"SELECT * FROM {relation}")._jdf.queryExecution().executedPlan().toString()
    # From the reader down to the lister, the plan crosses a broadcast before any shuffle.
    between = plan[plan.index("cdfsql_rows(") : plan.index("cdfsql_slices(")]
    assert re.findall(r"(\w*Exchange) ", between)[0] == "BroadcastExchange", plan


def test_stage_retry_reads_the_same_splits(create_spark_generator, demo, large_view, simulator):
    model, view, row_count = large_view
    column_count = len(demo.sql(f"SELECT * FROM {view}").columns)
    generator, warehouse = create_spark_generator(model, demo, slice_values=column_count * row_count // 2)
    generator.register_views()
    query = f"SELECT instance_id FROM {view.rpartition('.')[2]}"
    warehouse.fetch_rows("SELECT 1")
    warehouse.spark.conf.set("spark.sql.adaptive.enabled", "false")
    with simulator.count_requests() as first_requests:
        rows = warehouse.spark.sql(query).repartition(1).rdd
        assert len(set(rows.collect())) == row_count

    # Without its shuffle files, Spark fails the last stage and retries the one that reads the splits.
    local_directory = Path(warehouse.spark.sparkContext.getConf().get("spark.local.dir"))
    shuffle_files = list(local_directory.rglob("shuffle_*"))
    assert shuffle_files
    for path in shuffle_files:
        path.unlink()
    with simulator.count_requests() as retry_requests:
        retried = rows.collect()
    assert len(retried) == len(set(retried)) == row_count
    # The first run also listed the splits.
    assert 0 < sum(retry_requests.values()) < sum(first_requests.values())


def test_task_memory_guard_counts_values_and_bytes(simulator, large_view, monkeypatch):
    _, view, rows = large_view
    request = build_request(f"SELECT space, name FROM {view}", slice_rows=rows // 4, tasks=1)
    assert 15 * Embedded().slice_values > udf.MAX_VALUES_PER_TASK
    monkeypatch.setattr(udf, "MAX_TASK_BYTES", 4000)
    with pytest.raises(cdfsql.OperationalError, match="splits of one task exceed"):
        udf.read_slice(simulator.keys, request, udf.list_slices(simulator.keys, request)[0])
    monkeypatch.setattr(udf, "MAX_VALUES_PER_TASK", 2 * rows - 1)
    with pytest.raises(cdfsql.OperationalError, match="too many for 1 tasks"):
        udf.list_slices(simulator.keys, request)


def test_static_token_authenticates(cognite_client, simulator):
    token = cognite_client.config.credentials.authorization_header()[1]
    secrets = {"project": simulator.keys["project"], "base_url": simulator.base_url, "token": token}
    request = build_request(
        f"SELECT name, 1.50, CAST('NaN' AS DOUBLE) FROM {ENGINE_BOATS} WHERE name = 'XBOX' LIMIT 1"
    )
    [split] = udf.list_slices(secrets, request)
    assert udf.read_slice(secrets, request, split) == ['{"c0":"XBOX","c1":"1.50","c2":NaN}']
