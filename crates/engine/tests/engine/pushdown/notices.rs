//! Notices for statements that are valid but can return no row.

use cdfsql_engine::{Parameters, StatementResult};
use cdfsql_sim::{Options, Project};
use futures::TryStreamExt;

use super::boundary_values;
use crate::support::Fixture;
use serde_json::json;

async fn collect_notices(cdf: &Fixture, sql: &str) -> Vec<String> {
    let statement = cdf.session.parse_statements(sql).unwrap().remove(0);
    let result = cdf.session.execute_statement(&statement, Parameters::new()).await.unwrap();
    let StatementResult::Rows(mut rows) = result else { panic!("{sql} returned no result set") };
    while rows.try_next().await.unwrap().is_some() {}
    let notices = rows.notices().take_notices().into_iter();
    notices.map(|notice| format!("{}; {}", notice.message, notice.hint.unwrap())).collect()
}

#[tokio::test]
async fn impossible_conditions_get_a_notice_with_a_correction() {
    let cdf = Fixture::new(boundary_values::build_project(), Options::default());
    let mut output = Vec::new();
    for sql in [
        "SELECT * FROM time_series_datapoints WHERE instance_id IN ('a:old', 'a:v', 'a:w', 'a:x', 'a:y')",
        "SELECT * FROM time_series_latest_datapoints_udtf(instance_ids => 'a:x')",
        "SELECT * FROM time_series_datapoints WHERE instance_id = 'dense'",
        "SELECT * FROM Thing WHERE r_instance_id = 'o1'",
        "SELECT count(*) FROM Thing WHERE e = 'ON'",
        "SELECT * FROM Thing WHERE rs = 'o1' ORDER BY i LIMIT 1",
        "SELECT * FROM Thing WHERE deletedTime IS NOT NULL",
        "SELECT * FROM Thing a JOIN Other o ON a.r = o.instance_id",
        "SELECT * FROM Other o, time_series_datapoints d WHERE d.instance_id = o.series",
    ] {
        let notices = collect_notices(&cdf, sql).await;
        assert!(!notices.is_empty(), "{sql}");
        output.push(format!("-- {sql}\n{}", notices.join("\n")));
    }
    insta::assert_snapshot!("notices", output.join("\n\n"));
}

#[tokio::test]
async fn possible_conditions_get_no_notice() {
    let cdf = Fixture::new(boundary_values::build_project(), Options::default());
    for sql in [
        "SELECT * FROM time_series_datapoints WHERE instance_id = 'a:old' AND timestamp > '2030-01-01'",
        "SELECT * FROM Thing WHERE e = 'on' AND deletedTime IS NULL AND rs = '[]' AND r_instance_id = 'a:o1'",
        "SELECT * FROM Thing a JOIN Other o ON a.r = o.external_id AND a.r_instance_id = o.instance_id",
    ] {
        assert_eq!(collect_notices(&cdf, sql).await, [""; 0], "{sql}");
    }
}

#[tokio::test]
async fn suggested_join_runs_when_the_view_omits_targets_list() {
    let build_reference =
        |name| json!({"type": "view", "space": "plant", "externalId": name, "version": "1"});
    let build_view = |name, properties| json!({"space": "plant", "externalId": name, "version": "1", "usedFor": "node", "properties": properties});
    let build_relation = |container, name, is_list| {
        json!({
            "container": {"type": "container", "space": "plant", "externalId": container},
            "containerPropertyIdentifier": name, "type": {"type": "direct", "list": is_list},
        })
    };
    let build_reverse = |view, name| {
        json!({
            "connectionType": "multi_reverse_direct_relation", "source": build_reference(view),
            "through": {"source": build_reference(view), "identifier": name},
        })
    };
    let asset = json!({"parent": build_relation("Asset", "parent", false), "children": build_reverse("Asset", "parent"), "tags": build_reverse("Tag", "assets")});
    let views = [
        build_view("Asset", asset),
        build_view("Tag", json!({"assets": build_relation("Tag", "assets", true)})),
    ];
    let model = json!({"space": "plant", "externalId": "M", "version": "1", "views": views});
    let cdf = Fixture::new(Project::new().with_model_json(&model), Options::default());
    for dialect in ["databricks", "postgres"] {
        cdf.run_sql(&format!("SET dialect = {dialect}")).await;
        for connection in ["children", "tags"] {
            let error = cdf.expect_error_message(&format!("SELECT {connection} FROM Asset")).await;
            let (_, join) = error.split_once("join instead: ").unwrap_or_else(|| panic!("{error}"));
            assert_eq!(cdf.query_rows(&format!("SELECT count(*) {join}")).await, ["0"]);
        }
    }
}

#[tokio::test]
async fn errors_for_common_mistakes_name_the_correction() {
    let cdf = Fixture::new(boundary_values::build_project(), Options::default());
    for dialect in ["databricks", "postgres"] {
        cdf.run_sql(&format!("SET dialect = {dialect}")).await;
        for (condition, correction) in [
            ("timestamp > '1d-ago'", "timestamp > now() - INTERVAL '1 day'"),
            ("timestamp < '2w-ahead'", "timestamp < now() + INTERVAL '2 weeks'"),
            ("value = 'idle'", "string_value = 'idle'"),
        ] {
            let query = "SELECT count(*) FROM time_series_datapoints WHERE instance_id = 'a:old' AND";
            let message = cdf.expect_error_message(&format!("{query} {condition}")).await;
            let (_, suggestion) = message.split_once("write ").unwrap_or_else(|| panic!("{message}"));
            assert!(correction.ends_with(suggestion), "{message}");
            assert_eq!(cdf.query_rows(&format!("{query} {correction}")).await.len(), 1);
        }
    }
    for (sql, expected) in [
        ("SELECT * FROM latest_datapoints", "cdf_models.time_series_latest_datapoints"),
        ("SHOW SPACES", "SELECT DISTINCT space"),
    ] {
        let error = cdf.expect_error(sql).await;
        assert!(error.hint().is_some_and(|hint| hint.contains(expected)), "{error:?}");
    }
}
