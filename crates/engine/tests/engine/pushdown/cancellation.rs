//! Operators that compute for long within one poll obey the statement timeout.

use cdfsql_sim::{Options, Project};

use crate::support::Fixture;

/// The runtime waits for its blocking threads at the end of the test, so work that continued would hang it.
#[tokio::test]
async fn timeout_stops_inequality_join_and_running_mode() {
    let cdf = Fixture::new(Project::new(), Options::default());
    let join = |rows| format!("SELECT count(*) FROM range({rows}) a JOIN range({rows}) b ON a.id + b.id < 2");
    let mode = |rows| {
        format!("SELECT max(m) FROM (SELECT mode(id div 2) OVER (ORDER BY id) AS m FROM range({rows}))")
    };
    assert_eq!(cdf.query_rows(&join(300)).await, ["3"]);
    assert_eq!(cdf.query_rows(&mode(301)).await, ["0"]);
    cdf.run_sql("SET statement_timeout = '1s'").await;
    for sql in [join(1_000_000), mode(300_000)] {
        let message = cdf.expect_error_message(&sql).await;
        assert!(message.contains("statement_timeout"), "{sql}: {message}");
    }
}
