//! The levels at which `max_staleness` can be set.

use std::time::Duration;

use cdfsql_engine::ErrorKind::{InvalidArgument, Syntax};

use super::create_fixture;
use crate::support::Fixture;

const FLOW_QUERY: &str = "SELECT flow FROM plant_plant_v1.Pump WHERE external_id = 'p7'";

#[tokio::test]
async fn stored_object_overrides_the_max_staleness_of_its_caller() {
    for warm_up in ["SELECT 1", "CACHE TABLE Pump"] {
        let cdf = create_fixture("");
        cdf.run_sql(&format!(
            "{warm_up}; CREATE SCHEMA s; CREATE VIEW s.inherits AS {FLOW_QUERY};
             CREATE VIEW s.stale SET max_staleness = '1h' AS SELECT * FROM s.inherits;
             CREATE VIEW s.current SET max_staleness TO 0 AS {FLOW_QUERY};
             CREATE FUNCTION s.stale() SET max_staleness = '1h' RETURN {FLOW_QUERY};
             SELECT * FROM s.stale"
        ))
        .await;
        cdf.set_pump_flow(7, -1);
        cdf.simulator.reset_history();
        assert_eq!(cdf.query_rows("SELECT * FROM s.stale UNION ALL SELECT * FROM s.stale()").await, ["7"; 2]);
        assert!(cdf.simulator.list_requests().is_empty());
        assert_eq!(cdf.query_rows("SELECT * FROM s.inherits").await, ["-1"]);
        cdf.set_pump_flow(7, -2);
        assert_eq!(cdf.query_rows("SET max_staleness = '1h'; SELECT * FROM s.current").await, ["-2"]);
        assert!(cdf.query_rows("SHOW CREATE VIEW s.stale").await[0].contains(" SET max_staleness = '1h'"));
    }
    let cdf = create_fixture("");
    cdf.run_sql("CREATE SCHEMA s").await;
    cdf.assert_error("CREATE VIEW s.v SET max_staleness = '5' AS SELECT 1", InvalidArgument, "'5'").await;
    cdf.assert_error("CREATE VIEW s.v SET cache = 'off' AS SELECT 1", Syntax, "max_staleness").await;
}

#[tokio::test]
async fn user_overrides_the_max_staleness_of_the_server() {
    let other = create_fixture("");
    let cdf = Fixture::open(other.simulator.clone(), other.home_directory.clone(), |options| {
        options.limits.max_staleness = Duration::from_secs(3600);
    });
    cdf.run_sql(&format!(
        "CREATE USER ann; CREATE USER bob; GRANT USAGE, SELECT ON CATALOG main TO ann;
         GRANT USAGE, SELECT ON CATALOG main TO bob; ALTER USER ann SET max_staleness = 0; {FLOW_QUERY}"
    ))
    .await;
    cdf.set_pump_flow(7, -1);
    assert_eq!(cdf.as_user("bob").query_rows(FLOW_QUERY).await, ["7"]);
    let sql = format!("SET max_staleness = '1h'; RESET max_staleness; {FLOW_QUERY}");
    assert_eq!(cdf.as_user("ann").query_rows(&sql).await, ["-1"]);
    assert!(cdf.query_rows("SHOW CREATE USER ann").await[0].ends_with("SET max_staleness = '0'"));
    cdf.assert_error("ALTER USER ann SET max_staleness = 'soon'", InvalidArgument, "'soon'").await;
}
