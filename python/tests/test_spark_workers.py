"""The data source and the table functions, which read CDF from Spark's Python workers."""

import datetime as dt
import re

import pytest
from conftest import ROOT, format_plans, read_python_blocks

import cdfsql
import cdfsql.spark

SCHEMA = "main.sailboat_sailboat_1"
START = (dt.datetime.now(dt.UTC) - dt.timedelta(days=1)).replace(minute=0, second=0, microsecond=0)
RANGE = f"start => TIMESTAMP '{START.isoformat()}', end => '{(START + dt.timedelta(hours=1)).isoformat()}'"


@pytest.fixture(scope="module")
def registered_udtfs(spark, demo):
    return cdfsql.spark.register_session_scoped_udtfs(spark, demo)


def assert_same_rows(frame, result):
    actual, expected = frame.toArrow().to_pylist(), result.to_arrow().to_pylist()
    assert expected
    assert sorted(actual, key=_get_sort_key) == sorted(expected, key=_get_sort_key)


def _get_sort_key(row):
    return [str(value.timestamp() if isinstance(value, dt.datetime) else value) for value in row.values()]


def test_view_is_read_in_splits_without_exposing_secret(spark, demo):
    frame = cdfsql.spark.read(spark, demo, f"{SCHEMA}.SmallBoat", partitions=3)
    assert_same_rows(frame, demo.sql(f"SELECT * FROM {SCHEMA}.SmallBoat"))
    assert demo.credentials()["client_secret"] not in format_plans(frame) + str(spark.conf.getAll)


def test_two_scans_of_one_frame_do_not_share_a_filter(spark, demo):
    query = "SELECT id FROM range(?)"
    frame = cdfsql.spark.read(spark, demo, query, [4])
    assert sorted(row.id for row in frame.where("id = 1").union(frame).collect()) == [0, 1, 1, 2, 3]


def test_the_format_takes_a_query(spark, demo):
    cdfsql.spark.register_data_source(spark, demo)
    query = f"SELECT * FROM time_series_datapoints_udtf(instance_id => 'sailboat:my-speed-ts', {RANGE})"
    frame = spark.read.format("cdfsql").options(query=query, partitions=2).load()
    assert frame.rdd.getNumPartitions() == 2
    assert_same_rows(frame, demo.sql(query))


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        ("vesel", {}, cdfsql.ProgrammingError),
        ("CREATE SCHEMA side_effect", {}, cdfsql.ProgrammingError),
        ("vessel", {"partitions": 0}, cdfsql.InterfaceError),
    ],
)
def test_invalid_read_raises_on_driver(spark, demo, text, options, error):
    with pytest.raises(error):
        cdfsql.spark.read(spark, demo, text, **options)


def test_repeated_column_names_are_read(spark, demo):
    query = "SELECT 1 AS a, 2 AS A, 3 AS a_2, 4 AS a"
    frame = cdfsql.spark.read(spark, demo, query)
    assert (frame.columns, tuple(frame.first())) == (["a", "A", "a_2", "a"], (1, 2, 3, 4))
    cdfsql.spark.register_data_source(spark, demo)
    assert spark.read.format("cdfsql").option("query", query).load().columns == ["a", "A_3", "a_2", "a_4"]


def test_declared_schema_selects_and_casts_columns(spark, demo):
    cdfsql.spark.register_data_source(spark, demo)
    query = "SELECT 1 AS a, array(2) AS b, 3 AS c"
    reader = spark.read.format("cdfsql").option("query", query)
    assert tuple(reader.schema("C STRING, a DOUBLE NOT NULL").load().first()) == ("3", 1.0)
    with pytest.raises(Exception, match="the schema has a column d"):
        reader.schema("d INT").load().collect()
    spark.sql(f"CREATE TABLE declared USING cdfsql OPTIONS (query '{query}')")
    try:
        assert tuple(spark.table("declared").first()) == (1, [2], 3)
    finally:
        spark.sql("DROP TABLE declared")
    call = "small_boat_udtf(client_id => 'a', client_secret => 'b')"
    with pytest.raises(Exception, match="must not contain a literal secret"):
        spark.sql(f'CREATE TABLE leaked USING cdfsql OPTIONS (query "SELECT * FROM {call}")')


def test_executors_follow_sparks_time_zone_after_registration(spark, demo, registered_udtfs):
    cdfsql.spark.register_data_source(spark, demo)
    query = "SELECT hour(TIMESTAMP '2025-01-01 00:00:00Z')"
    day = "start => '2025-01-02', end => '2025-01-03'"
    call = f"time_series_datapoints_udtf(instance_id => 'power:turbine-3.wind', {day})"
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        assert spark.read.format("cdfsql").option("query", query).load().first()[0] == 9
        days = spark.sql(f"SELECT DISTINCT to_date(timestamp) FROM {call}").collect()
        assert days == [(dt.date(2025, 1, 2),)]
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")


def test_functions_are_named_for_their_tables(registered_udtfs):
    assert registered_udtfs["SmallBoat"] == "small_boat_udtf"
    assert registered_udtfs["time_series_datapoints"] == "time_series_datapoints_udtf"


def test_the_first_filter_example_runs_as_written(spark, demo, registered_udtfs, spec_directory):
    query = re.search(
        r"^SELECT \* FROM small_boat_udtf.*?;", (spec_directory / "filtering.txt").read_text(), re.S | re.M
    )[0]
    frame = spark.sql(query)
    assert_same_rows(frame, demo.sql(query))
    assert demo.credentials()["client_secret"] not in format_plans(frame)


def test_secret_gives_a_reference_and_never_the_value(spark, demo, registered_udtfs):
    [[reference]] = spark.sql("SELECT SECRET('cdf_sailboat_sailboat', 'client_secret')").collect()
    assert "cdf_sailboat_sailboat" in reference
    assert demo.credentials()["client_secret"] not in reference


def test_lateral_calls_match_engine_results(spark, demo, registered_udtfs):
    query = f"""
        SELECT v.id, ts.timestamp, ts.value
        FROM VALUES ('my-speed-ts'), (NULL), (''), ('unknown') AS v(id)
        CROSS JOIN LATERAL (
            SELECT * FROM time_series_datapoints_udtf(
                instance_id => CONCAT('sailboat:', v.id), {RANGE}, aggregates => NULL,
                client_id => SECRET('cdf_sailboat_sailboat', 'client_id'),
                client_secret => SECRET('cdf_sailboat_sailboat', 'client_secret'),
                tenant_id => SECRET('cdf_sailboat_sailboat', 'tenant_id'),
                cdf_cluster => SECRET('cdf_sailboat_sailboat', 'cdf_cluster'),
                project => SECRET('cdf_sailboat_sailboat', 'project'))
        ) ts"""
    assert_same_rows(spark.sql(query), demo.sql(query))


def test_the_batched_form_reads_many_series_in_one_request(spark, demo, registered_udtfs, simulator):
    ids = demo.sql(
        "SELECT DISTINCT speed_ts_instance_id FROM vessel WHERE speed_ts IS NOT NULL LIMIT 8"
    ).fetchall()
    assert len(ids) == 8
    spark.createDataFrame(ids, "instance_id STRING").coalesce(1).createOrReplaceTempView("series")
    simulator.reset_state()
    frame = spark.sql(f"SELECT * FROM time_series_datapoints_udtf_batch(TABLE(series), {RANGE})").cache()
    frame.count()
    assert simulator.get_counters()["datapoint_requests"] == 1
    calls = (f"SELECT * FROM time_series_datapoints_udtf(instance_id => '{id}', {RANGE})" for (id,) in ids)
    assert_same_rows(frame, demo.sql(" UNION ALL ".join(calls)))


def test_summaries_are_registered_and_the_batched_form_names_their_series(spark, demo, registered_udtfs):
    ids = ["power:turbine-0.wind", "power:turbine-1.wind"]
    spark.createDataFrame([(id,) for id in ids], "instance_id STRING").createOrReplaceTempView("winds")
    calls = [f"SELECT *, '{id}' AS instance_id FROM time_series_summary('{id}', {RANGE})" for id in ids]
    assert_same_rows(spark.sql(calls[0]), demo.sql(calls[0]))
    frame = spark.sql(f"SELECT * FROM time_series_summary_batch(TABLE(winds), {RANGE})")
    assert_same_rows(frame, demo.sql(" UNION ALL ".join(calls)))


def test_a_stored_function_can_be_registered(spark, con):
    con.sql(
        "CREATE SCHEMA reports; CREATE FUNCTION reports.named(boat_name STRING) RETURNS TABLE (id STRING) "
        f"RETURN SELECT external_id FROM {SCHEMA}.vessel WHERE name = boat_name"
    )
    assert cdfsql.spark.register_udtf(spark, con, "main.reports.named") == "named"
    assert_same_rows(
        spark.sql("SELECT * FROM named('MyBoat')"), con.sql("SELECT * FROM reports.named('MyBoat')")
    )


def test_documentation_examples_run(spark, capsys):
    namespace = {"spark": spark}
    exec(read_python_blocks(ROOT / "docs/spark.md"), namespace)
    namespace["spark"].detach()
    output = capsys.readouterr().out
    assert "my-speed-ts" in output
