import datetime as dt
import gc
import re
import textwrap
import time

import psycopg
import pytest
from conftest import format_plans, get_jdbc_password
from pyspark.sql.functions import to_date

import cdfsql
import cdfsql.spark
from cdfsql import _native
from cdfsql.spark import _published_queries

SCHEMA = "main.sailboat_sailboat_1"


@pytest.fixture(scope="module")
def attached_session(spark, demo):
    attached_session = cdfsql.spark.attach(spark, demo)
    yield attached_session
    attached_session.detach()


def collect_rows(frame):
    return [tuple(row) for row in frame.collect()]


def test_spark_pushes_a_filter_and_a_limit(attached_session, simulator):
    actual = collect_rows(
        attached_session.spark.sql(f"SELECT name FROM {SCHEMA}.smallboat WHERE name = 'XBOX' LIMIT 2")
    )
    assert actual == [("XBOX",)] * 2
    assert (simulator.get_counters()["instance_requests"], simulator.count_instance_rows()) == (1, 2)


def test_spark_pushes_an_aggregate(attached_session, demo, simulator):
    query = f"SELECT count(*) FROM {SCHEMA}.SmallBoat WHERE space = 'inst_sailboat_fleet_a'"
    actual = collect_rows(attached_session.spark.sql(query))
    counters = simulator.get_counters()
    assert (counters["aggregate_requests"], counters["instance_requests"]) == (1, 0)
    assert actual == demo.sql(query).fetchall() != [(0,)]


def test_spark_pushes_a_join(attached_session, demo, simulator):
    query = (
        f"SELECT v.name, o.name AS owner FROM {SCHEMA}.vessel v JOIN {SCHEMA}.owner o "
        "ON v.owner_instance_id = o.instance_id WHERE v.name = 'MyBoat'"
    )
    actual = collect_rows(attached_session.spark.sql(query))
    assert 0 < simulator.count_instance_rows() <= 2 * len(actual)
    assert sorted(actual) == sorted(demo.sql(query))


def test_all_column_types_are_preserved(attached_session, demo):
    query = f"SELECT * FROM {SCHEMA}.SmallBoat ORDER BY space DESC, external_id DESC LIMIT 20"
    expected = demo.sql(query).to_arrow().to_pylist()
    assert attached_session.sql(query).toArrow().to_pylist() == expected
    assert attached_session.spark.sql(query).toArrow().to_pylist() == expected


def test_a_statement_for_the_engine_is_lazy_and_keeps_its_order(attached_session, demo, simulator):
    query = f"SELECT external_id, name, name FROM {SCHEMA}.small_boat_udtf(name => :name) ORDER BY 1 DESC"
    frame = attached_session.sql(query, {"name": "XBOX"})
    assert frame.columns == ["external_id", "name", "name"]
    assert simulator.get_counters()["instance_requests"] == 0
    assert collect_rows(frame) == demo.sql(query, {"name": "XBOX"}).fetchall()


def test_later_operations_are_still_pushed_down(attached_session, simulator):
    actual = collect_rows(
        attached_session.sql(f"SELECT name FROM {SCHEMA}.small_boat_udtf()").where("name = 'XBOX'")
    )
    assert set(actual) == {("XBOX",)}
    assert simulator.count_instance_rows() == len(actual)


def test_a_stored_function_is_one_aggregate_request(attached_session, demo, simulator):
    sample = f"SELECT count(*) AS n FROM {SCHEMA}.SmallBoat WHERE space = 'inst_sailboat_fleet_a'"
    attached_session.sql(f"CREATE FUNCTION {SCHEMA}.boats_in FROM SAMPLE {sample}")
    actual = collect_rows(
        attached_session.sql(f"SELECT * FROM {SCHEMA}.boats_in(space => 'inst_sailboat_fleet_b')")
    )
    counters = simulator.get_counters()
    attached_session.sql(f"DROP FUNCTION {SCHEMA}.boats_in")
    assert (counters["aggregate_requests"], counters["instance_requests"]) == (1, 0)
    assert actual == demo.sql(sample.replace("fleet_a", "fleet_b")).fetchall()


def test_computed_columns_keep_sparks_own_types(attached_session):
    values = """12345678901234567890123.45 AS a, CAST(0.1 AS FLOAT) AS b, CAST(1 AS SMALLINT) AS c, 1 AS d,
        X'00FF' AS e, DATE '2025-01-02' AS f, CAST('2025-01-02 03:04:05' AS TIMESTAMP_NTZ) AS g, ? AS h"""
    extras = [
        "array(1.5, NULL) AS i",
        "array(TIMESTAMP '2025-01-02 03:04:05') AS i",
        "array('a', 'b,c') AS i",
    ]
    for extra in ["true AS i", *extras]:
        query, args = f"SELECT {values}, {extra}", [dt.datetime(2025, 1, 2, 3)]
        actual = attached_session.sql(f"{query} FROM {SCHEMA}.vessel_udtf() LIMIT 1", args)
        expected = attached_session.spark.sql(query, args)
        assert (actual.dtypes, collect_rows(actual)) == (expected.dtypes, collect_rows(expected))


def test_grants_go_to_the_engine_and_temporary_views_to_spark(attached_session, demo):
    demo.sql("CREATE GROUP spark_readers")
    attached_session.sql("GRANT USAGE ON CATALOG main TO spark_readers")
    assert "spark_readers" in str(collect_rows(attached_session.sql("SHOW GRANTS ON CATALOG main")))
    demo.sql("DROP GROUP spark_readers")
    attached_session.sql(f"CREATE TEMP VIEW owners AS SELECT name FROM {SCHEMA}.owner")
    assert attached_session.catalog.dropTempView("owners")


def test_struct_columns_bypass_jdbc(attached_session):
    query = f"SELECT named_struct('n', name) AS s FROM {SCHEMA}.vessel_udtf(name => 'MyBoat') LIMIT 1"
    assert attached_session.sql(query).first().s.n == "MyBoat"


def test_times_are_read_in_sparks_zone(attached_session):
    attached_session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        frame = attached_session.sql(
            f"SELECT TIMESTAMP '2025-01-01 09:00:00' AS t FROM {SCHEMA}.vessel_udtf() LIMIT 1"
        )
        assert frame.toArrow()["t"].to_pylist() == [dt.datetime(2025, 1, 1, tzinfo=dt.UTC)]
    finally:
        attached_session.conf.set("spark.sql.session.timeZone", "UTC")


@pytest.mark.parametrize("time_zone", ["Europe/Oslo", "America/St_Johns", "GMT+9"])
def test_pushed_expressions_follow_sparks_time_zone(attached_session, time_zone):
    spark = attached_session.spark
    # The range has Oslo's repeated hour.
    pushed = (
        spark.table("main.cdf_models.time_series_datapoints")
        .where(
            "instance_id = 'power:turbine-3.wind' AND timestamp >= TIMESTAMP '2025-10-24 22:00:00Z'"
            " AND timestamp < TIMESTAMP '2025-10-26 23:00:00Z'"
        )
        .select("timestamp")
    )
    local = spark.createDataFrame(pushed.toArrow())
    assert local.count() > 48
    spark.conf.set("spark.sql.session.timeZone", time_zone)
    try:
        for transform in (
            lambda frame: frame.groupBy(to_date("timestamp")).count(),
            lambda frame: frame.where("hour(timestamp) = 6"),
            lambda frame: frame.where("timestamp >= TIMESTAMP '2025-10-26 00:30:00Z'"),
        ):
            assert sorted(collect_rows(transform(pushed))) == sorted(collect_rows(transform(local))) != []
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")


@pytest.mark.parametrize(("is_literal_in_session_zone", "hour"), [(False, 1), (True, 9)])
def test_only_timestamp_literals_are_read_in_the_jvm_time_zone(demo, is_literal_in_session_zone, hour):
    settings = ("Europe/Oslo", is_literal_in_session_zone)
    server = _native.Server(demo.session, "127.0.0.1", None, "spark", "password", lambda: settings)
    literal = "'2025-01-01 09:00:00.0'"
    query = f"""SELECT EXTRACT(HOUR FROM t) FROM (
        SELECT t, CAST({literal} AS timestamp) AS ntz, '2025-01-01' || ' 09:00:00.0' AS s
        FROM (VALUES (timestamptz '2025-01-01 00:00Z'), (timestamptz '2025-01-01 08:00Z')) v(t)
    ) q WHERE t IN ({literal}) AND ntz = {literal} AND s = {literal}"""
    url = f"postgresql://spark:password@127.0.0.1:{server.port}/main"
    try:
        with psycopg.connect(url, options="-c TimeZone=Asia/Tokyo") as connection:
            assert connection.execute(query).fetchall() == [(hour,)]
    finally:
        server.close()


def test_unreferenced_plans_are_freed(attached_session, monkeypatch):
    monkeypatch.setattr(_published_queries, "MIN_RETAINED_COUNT", 0)
    query, tracker = (
        f"SELECT name FROM {SCHEMA}.vessel_udtf(name => 'MyBoat')",
        attached_session._published_queries,
    )
    derived = attached_session.sql(query).limit(1)
    attached_session.sql(query).createOrReplaceTempView("retained")
    attached_session.sql(query)
    dropped = list(tracker._references)[-1]
    deadline = time.monotonic() + 120
    while dropped in tracker._references:
        assert time.monotonic() < deadline
        # Py4J releases Java objects from a background thread.
        time.sleep(0.5)
        gc.collect()
        attached_session._jvm.System.gc()
        tracker._next_sweep_count = 0
        attached_session.sql(query)
    with pytest.raises(Exception, match=r"was freed|cannot be found"):
        attached_session.spark.table(f"main.cdfsql_statements.`{dropped}`")
    assert collect_rows(derived) == collect_rows(attached_session.table("retained").limit(1)) == [("MyBoat",)]
    attached_session.catalog.dropTempView("retained")


def test_user_error_is_not_rerun_on_spark(attached_session, monkeypatch):
    monkeypatch.setattr(attached_session.spark, "sql", lambda *arguments: pytest.fail("Spark got the query"))
    for select_list in ("nmae", "name, count(*)"):
        with pytest.raises(cdfsql.ProgrammingError):
            attached_session.sql(f"SELECT {select_list} FROM {SCHEMA}.vessel")


def test_other_statements_are_routed_to_spark(attached_session):
    attached_session.sql("CREATE OR REPLACE TEMP VIEW vessel AS SELECT 'MyBoat' AS name, 7 AS crew")
    assert collect_rows(attached_session.sql("SELECT * FROM vessel")) == [("MyBoat", 7)]
    mixed = f"SELECT DISTINCT crew FROM vessel JOIN {SCHEMA}.vessel v USING (name)"
    assert collect_rows(attached_session.sql(mixed)) == [(7,)]
    attached_session.catalog.dropTempView("vessel")
    only_spark = f"SELECT DISTINCT java_method('java.lang.Math', 'abs', -3) FROM {SCHEMA}.owner"
    assert collect_rows(attached_session.sql(only_spark)) == [("3",)]


def test_unknown_function_error_has_engine_hint(attached_session):
    with pytest.raises(cdfsql.ProgrammingError, match="small_boat_udtf"):
        attached_session.sql(f"SELECT * FROM {SCHEMA}.smal_boat_udtf()")


def test_the_password_stays_out_of_settings_and_plans(attached_session):
    password = get_jdbc_password(attached_session)
    assert len(password) > 30
    assert password not in str(attached_session.conf.getAll)
    assert password not in format_plans(attached_session.spark.sql(f"SELECT name FROM {SCHEMA}.vessel"))


def test_the_separate_queries_join_runs_as_written(attached_session, spec_directory):
    page = (spec_directory / "joining.txt").read_text()
    namespace = {"spark": attached_session}
    exec(
        textwrap.dedent(re.search(r"^# 1\. Query the View.*?how=\"inner\",\n\)", page, re.S | re.M)[0]),
        namespace,
    )
    assert namespace["result"].count() > 0


def test_attaching_another_connection_replaces_the_catalog(attached_session, con):
    con.sql("CREATE SCHEMA reports; CREATE VIEW reports.one AS SELECT 1 AS n")
    other = cdfsql.spark.attach(attached_session, con)
    try:
        assert cdfsql.spark.attach(attached_session, con) is other
        assert collect_rows(other.spark.sql("SELECT n FROM main.reports.one")) == [(1,)]
    finally:
        other.detach()
    assert attached_session.conf.get("spark.sql.catalog.main", None) is None


def test_unusual_catalog_name_works_or_is_rejected(spark, demo, tmp_path):
    with pytest.raises(cdfsql.InterfaceError, match="cannot name a catalog"):
        cdfsql.spark.attach(spark, cdfsql.connect(demo.credentials(), home=tmp_path, catalog="a?b"))
    with cdfsql.connect(demo.credentials(), home=tmp_path, catalog="blå båt") as con:
        other = cdfsql.spark.attach(spark, con)
        try:
            query = "SELECT name FROM `blå båt`.sailboat_sailboat_1.vessel WHERE name = 'MyBoat' LIMIT 1"
            assert collect_rows(other.sql(query)) == [("MyBoat",)]
        finally:
            other.detach()


def test_spark_connect_is_pointed_to_the_data_source(demo):
    session = type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})()
    with pytest.raises(cdfsql.NotSupportedError, match=r"cdfsql\.spark\.read"):
        cdfsql.spark.attach(session, demo)
