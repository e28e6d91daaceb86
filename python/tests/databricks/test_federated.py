"""Federated mode's statements on Spark, unchanged, over a JDBC catalog and a real `cdfsql serve`."""

import pytest
from services import COMMAND, start_server
from spark_warehouse import SparkWarehouse

import cdfsql
from cdfsql.databricks import Federated, generate_udtf_notebook

BOATS = "spark_catalog.federated.SmallBoat"
ENGINE_BOATS = "main.sailboat_sailboat_v1.SmallBoat"
FLEET = "space = 'inst_sailboat_fleet_a'"


@pytest.fixture(scope="module")
def registered_boats(spark, demo, demo_config, tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    with cdfsql.connect(demo_config, home=home) as administrator:
        administrator.sql("CREATE USER databricks PASSWORD 'a long password'")
        administrator.sql("GRANT USAGE, SELECT ON CATALOG main TO databricks")
    warehouse = SparkWarehouse(spark)
    command = [*COMMAND, "serve", "--config", demo_config, "--home", home, "--listen", "127.0.0.1:0"]
    with start_server(command, home / "log") as (_, port):
        mode = Federated(host="127.0.0.1", port=port, user="databricks", password="a long password")
        generator = generate_udtf_notebook(
            ("sailboat", "Sailboat", "v1"),
            demo,
            warehouse.workspace.client,
            "spark_catalog",
            "federated",
            mode=mode,
        )
        assert generator.register_views().failures == []
        yield generator, warehouse
    warehouse.spark.sql("DROP SCHEMA spark_catalog.federated CASCADE")
    warehouse.workspace.close()


def test_a_plain_query_on_a_view_is_pushed_down(registered_boats, demo, simulator):
    _, warehouse = registered_boats
    rows = warehouse.fetch_rows(f"SELECT instance_id FROM {BOATS} WHERE name = 'XBOX'")
    assert simulator.count_instance_rows() == len(rows) > 0
    assert sorted(rows) == sorted(demo.sql(f"SELECT instance_id FROM {ENGINE_BOATS} WHERE name = 'XBOX'"))


def test_max_staleness_is_referred_to_the_server(registered_boats):
    generator, _ = registered_boats
    with pytest.raises(cdfsql.NotSupportedError, match="max_staleness"):
        generator.create_sql_function(
            "stale", f"SELECT name FROM {BOATS} WHERE name = 'a'", max_staleness="1h"
        )


def test_a_time_series_view_reads_one_series(registered_boats, simulator):
    _, warehouse = registered_boats
    [(points,)] = warehouse.fetch_rows(
        "SELECT count(value) FROM spark_catalog.federated.time_series_datapoints "
        "WHERE instance_id = 'sailboat:my-speed-ts' AND timestamp >= current_timestamp() - INTERVAL 1 DAY"
    )
    assert points > 0
    assert simulator.get_counters()["instance_requests"] == 0


def test_a_count_function_is_one_aggregate_request(registered_boats, demo, simulator):
    generator, warehouse = registered_boats
    created = generator.create_sql_function(
        "boats_named", f"SELECT count(*) FROM {BOATS} WHERE {FLEET} AND name = 'a'"
    )
    for name, condition in (("'XBOX'", "name = 'XBOX'"), ("NULL", "true")):
        expected = demo.sql(f"SELECT count(*) FROM {ENGINE_BOATS} WHERE {FLEET} AND {condition}").fetchall()
        simulator.reset_state()
        call = f"{created.full_name}(space => 'inst_sailboat_fleet_a', name => {name})"
        assert warehouse.fetch_rows(f"SELECT count_externalId FROM {call}") == expected
        counters = simulator.get_counters()
        assert (counters["aggregate_requests"], counters["instance_requests"]) == (1, 0)


@pytest.mark.parametrize(("argument", "limit"), [("3", "LIMIT 3"), ("NULL", "")])
def test_arrays_limits_and_sorts_keep_their_meaning(registered_boats, demo, argument, limit):
    generator, warehouse = registered_boats
    query = "SELECT external_id FROM {} WHERE space IN ({}) ORDER BY external_id DESC {}"
    created = generator.create_sql_function(
        "newest", query.format(BOATS, "'a', 'b'", "LIMIT 1"), keep_select_list=True
    )
    spaces = "'inst_sailboat_fleet_a', 'inst_sailboat_fleet_b'"
    called = warehouse.fetch_rows(f"SELECT * FROM {created.full_name}(array({spaces}), {argument})")
    assert called == demo.sql(query.format(ENGINE_BOATS, spaces, limit)).fetchall() != []
