"""The Python of the pages that users copy from, on Spark, with only its set-up changed."""

import re

import pytest

import cdfsql
from cdfsql.databricks import generate_udtf_notebook
from cdfsql.spark import attach


def extract_snippet(page, first_words):
    """From those words to the end of the last statement before the prose resumes."""
    pattern = rf'^{re.escape(first_words)}.*?^(?:\)|print[^\n]*|"""\)\.show\(\))\n\n(?=[A-Za-z]+ [A-Za-z])'
    return re.search(pattern, page.read_text(), re.DOTALL | re.MULTILINE)[0]


@pytest.fixture
def create_notebook_namespace(spark, demo, tmp_path):
    attached = []

    def create_notebook_namespace(catalog, version):
        con = cdfsql.connect(demo.config, home=tmp_path, catalog=catalog)
        generator = generate_udtf_notebook(("sailboat", "Sailboat", version), con, catalog=catalog)
        attached.append(attach(spark.newSession(), con))
        return {"spark": attached[-1], "generator": generator}

    yield create_notebook_namespace
    for session in attached:
        session.detach()


def test_the_separate_queries_join(create_notebook_namespace, spec_directory):
    names = create_notebook_namespace("main", "1")
    exec(extract_snippet(spec_directory / "joining.txt", "# 1. Query the View"), names)
    joined = names["result"].select(names["ts_df"].external_id, "value").collect()
    assert {row.external_id for row in joined} == {"my-speed-ts"}


def test_a_function_is_created_and_called_with_one_aggregate_request(
    create_notebook_namespace, spec_directory, simulator, demo, capsys
):
    names, page = (
        create_notebook_namespace("f0connectortest", "v1"),
        spec_directory / "power-bi-functions.txt",
    )
    boats = "main.sailboat_sailboat_v1.SmallBoat WHERE space = 'inst_sailboat_fleet_b'"
    [(expected,)] = demo.sql(f"SELECT count(*) FROM {boats} AND name = 'XBOX'")
    exec(extract_snippet(page, "created = generator"), names)
    assert capsys.readouterr().out.splitlines() == [
        "f0connectortest.sailboat_sailboat_v1.boats_named",
        "[('space', 'STRING'), ('name', 'STRING')]",
    ]

    simulator.reset_state()
    exec(extract_snippet(page, 'spark.sql(f"""'), names)
    assert re.findall(r"\w+", capsys.readouterr().out) == ["count_externalId", str(expected)]
    counters = simulator.get_counters()
    assert (counters["aggregate_requests"], counters["instance_requests"]) == (1, 0)

    exec(extract_snippet(page, "generator.create_sql_function("), names)
    groups = names["spark"].sql(
        "SELECT * FROM f0connectortest.sailboat_sailboat_v1.boats_by_name('inst_sailboat_fleet_b')"
    )
    assert dict(groups.collect())["XBOX"] == expected > 0


def test_session_functions_are_registered_under_their_old_names(spark, con):
    session = spark.newSession()
    generator = generate_udtf_notebook(("sailboat", "Sailboat", "v1"), con)
    names = generator.register_session_scoped_udtfs(spark_session=session, function_name_prefix="p")
    assert names["SmallBoat"] == "p_small_boat_udtf"
    assert names["time_series_datapoints"] == "p_time_series_datapoints_udtf"
    assert {
        row.name for row in session.sql("SELECT name FROM p_small_boat_udtf(name => 'XBOX')").collect()
    } == {"XBOX"}
