use std::time::Duration;

use cdfsql_engine::Limits;
use cdfsql_sim::{Model, View};
use tokio_postgres::types::Type;

use crate::harness::*;

const TABLES: &str = "SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                      WHERE nspname LIKE 'plant%' ORDER BY 1";

#[tokio::test]
async fn columns_have_postgresql_types_and_cdf_descriptions() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SELECT attname, format_type(atttypid, atttypmod), col_description(attrelid, attnum) FROM pg_attribute \
               WHERE attrelid = 'plant_plant_1.\"Pump\"'::regclass AND attname IN ('flow', 'serviced', 'tags') ORDER BY attnum";
    let expected =
        ["flow|double precision|Rated flow", "serviced|timestamp with time zone|NULL", "tags|text[]|NULL"];
    assert_eq!(query_rows(&client, sql).await, expected);
    let sql = "SELECT oid::regclass, obj_description(oid, 'pg_class') FROM pg_catalog.pg_class WHERE relname = 'Pump'";
    assert_eq!(query_rows(&client, sql).await, ["plant_plant_1.\"Pump\"|Moves water"]);
    assert_eq!(harness.take_request_counts(), [0, 0, 0]);
}

#[tokio::test]
async fn listed_types_are_those_of_the_result() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for flat_types in ["off", "on"] {
        client.batch_execute(&format!("SET flat_types = {flat_types}")).await.unwrap();
        for table in ["Pump", "time_series_datapoints", "time_series_aggregates", "edges"] {
            let statement = client.prepare(&format!("SELECT * FROM {table}")).await.unwrap();
            let served: Vec<_> = statement
                .columns()
                .iter()
                .map(|column| format!("{}|{}", column.name(), column.type_()))
                .collect();
            let in_catalog = format!(
                "SELECT attname, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
                 WHERE attrelid = '{table}'::regclass ORDER BY attnum"
            );
            let in_schema = format!(
                "SELECT column_name, udt_name FROM information_schema.columns \
                 WHERE table_name = '{table}' AND table_schema <> '_cdf' ORDER BY ordinal_position"
            );
            assert_eq!(query_rows(&client, &in_catalog).await, served);
            assert_eq!(query_rows(&client, &in_schema).await, served);
        }
    }
}

#[tokio::test]
async fn a_user_sees_only_what_they_may_read() {
    let harness = Harness::start_default().await;
    let grants =
        ["USAGE ON CATALOG main", "USAGE ON SCHEMA plant_plant_1", "SELECT ON TABLE plant_plant_1.Site"];
    let (admin, ada) = (harness.connect_admin().await, harness.connect_new_user("ada", &grants).await);
    assert_eq!(query_rows(&admin, TABLES).await, ["plant_plant_1.Pump", "plant_plant_1.Site"]);
    assert_eq!(query_rows(&ada, TABLES).await, ["plant_plant_1.Site"]);

    let pump = query_rows(&admin, "SELECT oid FROM pg_class WHERE relname = 'Pump'").await.remove(0);
    let probe = format!(
        "SELECT obj_description({pump}), col_description({pump}, 1), {pump}::regclass::text, \
         to_regclass('plant_plant_1.\"Pump\"'), has_table_privilege({pump}, 'select'), \
         (SELECT count(*) FROM pg_attribute WHERE attrelid = {pump}), \
         (SELECT count(*) FROM pg_description WHERE objoid = {pump}), \
         (SELECT count(*) FROM pg_proc WHERE proname ILIKE 'pump%')"
    );
    assert_eq!(query_rows(&ada, &probe).await, ["NULL|NULL|NULL|NULL|f|0|0|0"]);
    assert_eq!(
        query_rows(&harness.connect_new_user("bob", &[]).await, "SELECT rolname FROM pg_roles ORDER BY 1")
            .await,
        ["administrator", "bob"]
    );
}

#[tokio::test]
async fn model_change_is_visible_and_oids_are_stable() {
    let harness = Harness::start_with(
        default_options(),
        Limits { model_cache_ttl: Duration::from_millis(100), ..Limits::default() },
    )
    .await;
    let client = harness.connect_admin().await;
    let oids = "SELECT oid, relnamespace FROM pg_class WHERE relname = 'Pump'";
    let before = query_rows(&client, oids).await;
    harness
        .simulator
        .update_project(|project| {
            project.with_model(build_model().with_view(View::new("Filter", &[("mesh", "int32")])))
        })
        .unwrap();
    wait_until("the new view", async || query_rows(&client, TABLES).await.len() == 3).await;
    assert_eq!(query_rows(&client, oids).await, before);
    assert_eq!(
        query_rows(&Harness::start_default().await.connect_admin().await, oids).await,
        before,
        "and on another server"
    );
}

#[tokio::test]
async fn catalog_functions_return_postgresql_results() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (call, expected) in [
        ("current_schema(), current_schemas(true)", "cdf_models|{pg_catalog,cdf_models}"),
        ("has_database_privilege('main', 'connect'), has_database_privilege('other', 'connect')", "t|f"),
        ("has_table_privilege('admin', 'Pump', 'SELECT'), has_table_privilege('Pump', 'insert')", "t|f"),
        ("quote_ident('pump'), quote_ident('Pump'), quote_ident('order')", r#"pump|"Pump"|"order""#),
        (r#"format('%I %L %s 5%%', 'a"b', 'it''s', 7)"#, r#""a""b" 'it''s' 7 5%"#),
        ("'int8'::regtype, to_regtype('text[]'), to_regclass('nothing')", "bigint|1009|NULL"),
        ("current_setting('nothing', true), pg_advisory_unlock_all()", "NULL|"),
    ] {
        assert_eq!(query_rows(&client, &format!("SELECT {call}")).await, [expected]);
    }
}

#[tokio::test]
async fn pruning_empty_tables_preserves_results() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (sql, expected) in [
        ("SELECT count(*) FROM pg_index", &["0"][..]),
        ("SELECT max(indrelid) IS NULL FROM pg_class JOIN pg_index ON indrelid = oid", &["t"]),
        ("SELECT indrelid, count(*) FROM pg_index GROUP BY indrelid", &[]),
        ("SELECT count(*) FROM pg_index GROUP BY ROLLUP (indrelid)", &["0"]),
        (
            "SELECT relname, indrelid FROM pg_class LEFT JOIN pg_index ON indrelid = oid WHERE relname = 'Site'",
            &["Site|NULL"],
        ),
        (
            "SELECT relname FROM pg_index RIGHT JOIN pg_class ON indrelid = oid WHERE relname = 'Site'",
            &["Site"],
        ),
        ("SELECT conname FROM pg_constraint UNION ALL SELECT 'kept' ORDER BY 1", &["kept"]),
        (
            "SELECT 1 WHERE 1 NOT IN (SELECT indrelid FROM pg_index) AND NOT EXISTS (SELECT 1 FROM pg_enum)",
            &["1"],
        ),
        ("SELECT count(*) FROM pg_type WHERE typtype IN ('c', 'd', 'e')", &["0"]),
        ("SELECT CASE WHEN typtype = 'b' THEN (SELECT 1) END FROM pg_type WHERE oid = 20", &["1"]),
        ("WITH pg_index AS (SELECT 5 AS n) SELECT n FROM pg_index", &["5"]),
    ] {
        assert_eq!(query_rows(&client, sql).await, expected, "{sql}");
    }
    let unused = client.query("SELECT conname FROM pg_constraint WHERE conname = $1", &[&"x"]).await.unwrap();
    assert!(unused.is_empty());
}

#[tokio::test]
async fn subqueries_in_a_select_list_keep_their_meaning() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SELECT (SELECT nspname FROM pg_namespace n WHERE n.oid = c.relnamespace) FROM pg_class c WHERE relname = 'Site'";
    assert_eq!(query_rows(&client, sql).await, ["plant_plant_1"]);
    let sql = "SELECT (SELECT name FROM Site s WHERE s.instance_id = p.site_instance_id) FROM Pump p WHERE stage = 31";
    assert_eq!(query_rows(&client, sql).await, ["site 1"]);
    let sql = "SELECT CASE WHEN NOT (NULL::int IN (SELECT oid FROM pg_class)) THEN 'out' END";
    assert_eq!(query_rows(&client, sql).await, ["NULL"]);
    assert!(
        client.batch_execute("SELECT (SELECT relname FROM pg_class)").await.is_err(),
        "more than one row"
    );
}

#[tokio::test]
async fn a_parameter_has_the_type_that_it_is_cast_to() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SELECT typname FROM pg_type WHERE oid = ANY($1::oid[]) \
               AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indnatts = $2::smallint)";
    let statement = client.prepare(sql).await.unwrap();
    assert_eq!(statement.params(), [Type::OID_ARRAY, Type::INT2]);
    let row = client.query_one(&statement, &[&vec![20u32], &1i16]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), "int8");
}

#[tokio::test]
async fn unqualified_name_resolves_as_in_a_query() {
    let harness = Harness::start_default().await;
    let newer = Model::new("plant", "plant", "2").with_view(View::new("Pump", &[("name", "text")]));
    harness.simulator.update_project(|project| project.with_model(newer)).unwrap();
    let client = harness.connect_admin().await;
    client.batch_execute("CREATE SCHEMA a; CREATE VIEW a.\"Pump\" AS SELECT 1 AS n").await.unwrap();
    let sql = "SELECT nspname, c.oid = 'pump'::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
               WHERE relname = 'Pump' AND pg_table_is_visible(c.oid)";
    assert_eq!(query_rows(&client, sql).await, ["plant_plant_2|t"]);
    for schema in ["plant_plant_1", "a"] {
        client.batch_execute(&format!("SET search_path = {schema}")).await.unwrap();
        assert_eq!(query_rows(&client, sql).await, [format!("{schema}|t")]);
    }
}

#[tokio::test]
async fn administration_tools_find_their_tables_and_functions() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    for (sql, expected) in [
        (
            "SELECT abbrev, utc_offset, is_dst FROM pg_catalog.pg_timezone_names WHERE name = 'Asia/Tokyo'",
            "JST|09:00:00|f",
        ),
        ("SELECT (SELECT count(*) FROM pg_locks), (SELECT count(*) FROM pg_indexes)", "0|0"),
        ("SELECT pg_postmaster_start_time() <= now(), txid_current() > 0", "t|t"),
        ("SELECT setting FROM pg_show_all_settings() s WHERE s.name = 'bytea_output'", "hex"),
        (
            "SELECT typreceive, proname FROM pg_type JOIN pg_proc p ON p.oid = typreceive WHERE typname = 'int8'",
            "int8recv|int8recv",
        ),
        ("SELECT typname FROM pg_type WHERE typreceive != 0 AND typreceive::text = 'boolrecv'", "bool"),
    ] {
        assert_eq!(query_rows(&client, sql).await, [expected], "{sql}");
    }
    let error = client.batch_execute("SELECT * FROM pg_catalog.pg_nothing").await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().message(), "relation pg_catalog.pg_nothing does not exist");
}

#[tokio::test]
async fn casts_and_operators_are_listed() {
    let harness = Harness::start_default().await;
    let client = harness.connect_admin().await;
    let sql = "SELECT format_type(casttarget, NULL), castcontext FROM pg_cast \
               WHERE castsource = 'timestamp'::regtype ORDER BY 1";
    assert_eq!(query_rows(&client, sql).await, ["date|a", "timestamp with time zone|i"]);
    let sql = "SELECT oprname, format_type(oprresult, NULL) FROM pg_operator \
               WHERE oprleft = 'int8'::regtype AND oprname IN ('+', '=') ORDER BY 1";
    assert_eq!(query_rows(&client, sql).await, ["+|bigint", "=|boolean"]);
}
