"""A generator with no workspace client."""

import pickle

import pytest

import cdfsql
from cdfsql.databricks import (
    QueryNotPushdownCompatible,
    UDTFGenerator,
    WorkspaceError,
    generate_udtf_notebook,
)

MODEL = ("sailboat", "Sailboat", "v1")
BOATS = "main.sailboat_sailboat_v1.SmallBoat"
FLEET = "space = 'inst_sailboat_fleet_a'"


@pytest.fixture
def generator(con):
    return generate_udtf_notebook(MODEL, con)


def list_function_names(con):
    return {function.name for schema in con.session.list_schemas() for function in schema.functions}


def test_the_models_own_schema_needs_nothing_stored(con, tmp_path):
    generator = generate_udtf_notebook(MODEL, con, output_dir=tmp_path / "generated")
    result = generator.register_udtfs_and_views()
    assert (result.catalog, result.schema_name) == ("main", "sailboat_sailboat_v1")
    assert result.total_count == len(result.registered_udtfs)
    assert result["SmallBoat"].view_name == BOATS
    assert result.get("NoSuchView") is None
    for item in result.registered_udtfs:
        assert con.sql(f"SELECT * FROM {item.view_name}").columns
    assert list(tmp_path.iterdir()) == []


def test_another_schema_gets_views_and_functions_that_push_down(con, simulator):
    generator = generate_udtf_notebook(MODEL, con, schema="my reports")
    assert generator.register_udtfs_and_views().failures == []
    expected = con.sql(f"SELECT * FROM {BOATS} WHERE name = 'XBOX' ORDER BY instance_id").fetchall()
    for relation in ("SmallBoat WHERE name = 'XBOX'", "small_boat_udtf(name => 'XBOX')"):
        simulator.reset_state()
        assert con.sql(f"SELECT * FROM `my reports`.{relation} ORDER BY instance_id").fetchall() == expected
        assert simulator.count_instance_rows() == len(expected) > 0
    created = generator.create_sql_function(
        "named", "SELECT count(*) FROM `my reports`.smallboat WHERE name = 'x'"
    )
    assert con.sql(f"SELECT * FROM {created.full_name}('XBOX')").fetchall() == [(len(expected),)]
    with pytest.raises(WorkspaceError, match="SmallBoat"):
        generator.register_views(if_exists="error")


def test_function_with_max_staleness_reuses_its_read(generator, con, simulator):
    sample = f"SELECT name FROM {BOATS} WHERE name = 'x'"
    created = generator.create_sql_function("stale", sample, max_staleness="1h")
    con.sql("SET cache = on")
    call = f"SELECT * FROM {created.full_name}('XBOX')"
    expected = con.sql(call).fetchall()
    with simulator.count_requests() as request_counts:
        assert con.sql(call).fetchall() == expected != []
    assert request_counts == {}
    with pytest.raises(cdfsql.Error, match="max_staleness cannot be 'soon'"):
        generator.create_sql_function("invalid", sample, max_staleness="soon")


def test_aggregates_use_legacy_column_names(generator, con, simulator):
    sample = (
        f"SELECT name, count(*) AS n, min(aph_tod), max(aph_tod) FROM {BOATS} WHERE {FLEET} GROUP BY name"
    )
    created = generator.create_sql_function("by_name", sample)
    assert created.full_name == "main.sailboat_sailboat_v1.by_name"
    assert created.arguments == [("space", "STRING")]
    assert created.return_columns == [
        ("name", "STRING"),
        ("count_externalId", "BIGINT"),
        ("min_aph_tod", "DOUBLE"),
        ("max_aph_tod", "DOUBLE"),
    ]
    assert "fleet_a" not in created.statement
    result = con.sql(f"SELECT * FROM {created.full_name}(space => 'inst_sailboat_fleet_b')").fetchall()
    assert set(result) == set(con.sql(sample.replace("fleet_a", "fleet_b")).fetchall()) != set()
    assert simulator.get_counters()["instance_requests"] == 0


def test_projection_returns_all_columns_unless_keep_select_list(generator, con):
    sample = f"SELECT name AS boat FROM {BOATS} WHERE space IN ('a', 'b') AND aph_tod >= 10 LIMIT 5"
    full_row = generator.create_sql_function("whole", sample)
    assert full_row.arguments == [
        ("space", "ARRAY<STRING>"),
        ("aph_tod_gte", "DOUBLE"),
        ("row_limit", "BIGINT"),
    ]
    assert [column.name for column in full_row.return_columns] == con.sql(f"SELECT * FROM {BOATS}").columns
    projected = generator.create_sql_function("kept", sample, keep_select_list=True)
    result = con.sql(f"SELECT * FROM {projected.full_name}(array('inst_sailboat_fleet_a'), NULL, 2)")
    assert (result.columns, len(result.fetchall())) == (["boat"], 2)


def test_a_sort_is_kept(generator, con):
    sample = f"SELECT external_id FROM {BOATS} WHERE {FLEET} ORDER BY external_id DESC"
    created = generator.create_sql_function("descending", sample, keep_select_list=True)
    result = con.sql(f"SELECT * FROM {created.full_name}('inst_sailboat_fleet_a')")
    assert result.fetchall() == con.sql(sample).fetchall()


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (f"SELECT * FROM {BOATS}", "SmallBoat"),
        (f"SELECT * FROM {BOATS} WHERE upper(name) = 'A'", "SmallBoat"),
        (f"SELECT * FROM {BOATS} WHERE colour = 'red'", "colour"),
        ("SELECT * FROM main.sailboat_sailboat_v1.Raft WHERE name = 'a'", "Raft"),
        ("SELECT * FROM WHERE", "WHERE"),
        ("DROP VIEW x", "query"),
    ],
)
def test_rejected_statement_creates_nothing(generator, con, sample, reason):
    with pytest.raises(QueryNotPushdownCompatible) as raised:
        generator.create_sql_function("refused", sample)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, ValueError)
    assert error.sql_query == sample
    assert reason in " ".join(error.reasons)
    assert "refused" not in list_function_names(con)
    assert generator.rewrite_query(sample) is None


@pytest.mark.parametrize("name", ["", "a.b", "a b", "1a", "a`", "a\n", "cdfsql_rows"])
def test_a_function_needs_a_plain_name(generator, name):
    with pytest.raises(ValueError, match="cannot name a function"):
        generator.create_sql_function(name, f"SELECT * FROM {BOATS} WHERE {FLEET}")


def test_a_rewritten_query_gives_the_same_rows(generator, con):
    query = f"SELECT * FROM {BOATS} WHERE {FLEET} AND name = 'XBOX'"
    rewritten = generator.rewrite_query(query)
    assert "small_boat_udtf" in rewritten
    assert "SECRET('cdf_sailboat_sailboat', 'client_secret')" in rewritten
    assert con.sql(rewritten).fetchall() == con.sql(query).fetchall() != []


def test_function_authenticates_with_stored_scope(generator, con, simulator):
    secrets = generator.secret_helper
    secrets.set_cdf_credentials("reports", **{"cdf_cluster": "demo"} | simulator.keys)
    assert secrets.get_secret("reports", "client_secret") == simulator.keys["client_secret"]
    created = generator.create_sql_function(
        "scoped", f"SELECT count(*) FROM {BOATS} WHERE {FLEET}", "reports"
    )
    call = f"SELECT * FROM {created.full_name}('inst_sailboat_fleet_a')"
    assert con.sql(call).fetchall() == con.sql(f"SELECT count(*) FROM {BOATS} WHERE {FLEET}").fetchall()
    secrets.store_secrets("reports", {"client_secret": "wrong"})
    with pytest.raises(cdfsql.OperationalError):
        con.sql(call).fetchall()


def test_a_generator_built_by_hand_takes_its_model_from_the_first_call(con):
    generator = UDTFGenerator(cognite_client=con, schema="sailboat_sailboat_v1")
    with pytest.raises(ValueError, match="pass data_model"):
        generator.register_views()
    assert generator.register_views(MODEL)["SmallBoat"].view_registered
    assert generator.rewrite_query(f"SELECT * FROM {BOATS} WHERE {FLEET}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "schema or data_model is required"),
        ({"data_model": ("sailboat", "Sailboat")}, "a version"),
        ({"data_model": ("sailboat", "Sailboat", "v9")}, "its schemas are .*sailboat_sailboat_v1"),
        ({"data_model": MODEL, "catalog": "other"}, "must equal the connection's catalog"),
        ({"data_model": MODEL, "mode": "federated"}, "mode must be"),
        ({"data_model": MODEL, "schema": "${x}"}, "cannot be a name"),
    ],
)
def test_invalid_generator_arguments_raise_value_error(con, options, message):
    with pytest.raises(ValueError, match=message):
        UDTFGenerator(cognite_client=con, **options)
