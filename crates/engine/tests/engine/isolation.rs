//! The limits of a user and of a statement, and revocation during a query.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::datatypes::DataType;
use cdfsql_engine::ErrorKind::*;
use cdfsql_engine::{
    LogicalPlan, Parameters, Result, ResultStream, Session, SessionExtension, StatementResult,
};
use cdfsql_sim::{Options, Project};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use futures::StreamExt;

use crate::small_project::create_fixture;
use crate::support::Fixture;

async fn open_stream(cdf: &Fixture, sql: &str) -> ResultStream {
    let statement = cdf.session.parse_statement(sql).unwrap();
    let result = cdf.session.execute_statement(&statement, Parameters::new()).await.unwrap();
    let StatementResult::Rows(rows) = result else { panic!("{sql} returned no rows") };
    rows
}

/// Blocks its thread, in the table `blocking` and in `blocking(n)`, until the sender is dropped.
#[derive(Clone)]
struct BlockingExtension(Arc<Mutex<Receiver<()>>>);

impl BlockingExtension {
    fn block_thread(&self) {
        _ = self.0.lock().unwrap().recv_timeout(Duration::from_secs(60));
    }
}

#[async_trait::async_trait]
impl SessionExtension for BlockingExtension {
    async fn resolve_table(&self, _: &Session, name: &[String]) -> Result<Option<LogicalPlan>> {
        if name == ["blocking"] {
            self.block_thread();
        }
        Ok(None)
    }

    async fn resolve_scalar_function(&self, _: &Session, name: &str) -> Result<Option<Arc<ScalarUDF>>> {
        let extension = self.clone();
        let evaluate = move |arguments: &[ColumnarValue]| {
            extension.block_thread();
            Ok(arguments[0].clone())
        };
        let function = create_udf(
            name,
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Volatile,
            Arc::new(evaluate),
        );
        Ok((name == "blocking").then(|| Arc::new(function)))
    }
}

/// The test's runtime has one thread, which a statement would block if it ran there.
#[tokio::test]
async fn timeout_and_revocation_end_a_statement_that_never_yields() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE USER ann; ALTER USER ann SET statement_timeout = '100ms'").await;
    let (ann, (_sender, receiver)) = (cdf.as_user("ann"), channel());
    ann.session.add_extension(Arc::new(BlockingExtension(Arc::new(Mutex::new(receiver)))));
    ann.run_sql("SET statement_timeout = '1h'").await;
    for sql in [
        "SELECT * FROM blocking",
        "SELECT blocking(id) FROM range(3)",
        "SELECT id % 7, sum(blocking(id)) FROM range(10000000) GROUP BY 1",
    ] {
        ann.assert_error(sql, TimedOut, "100ms").await;
    }
    cdf.run_sql("ALTER USER ann RESET statement_timeout").await;
    let mut rows = open_stream(&ann, "SELECT blocking(id) FROM range(3)").await;
    let drop_user = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        cdf.run_sql("DROP USER ann").await;
    };
    let (batch, ()) = tokio::join!(rows.next(), drop_user);
    assert_eq!(batch.unwrap().unwrap_err().to_string(), "user ann no longer exists");
}

#[tokio::test]
async fn cancellable_median_returns_the_median_of_each_frame() {
    let sql = "SELECT median(id) OVER (ORDER BY id), median(id) OVER (ORDER BY id ROWS 1 PRECEDING), median(id) OVER () FROM range(3)";
    assert_eq!(create_fixture().query_sorted_rows(sql).await, ["0.0 0.0 1.0", "0.5 0.5 1.0", "1.0 1.5 1.0"]);
}

/// Dropping a runtime waits for its blocking threads, so this fails if an abandoned poll keeps running.
#[test]
fn timeout_stops_computation_that_produces_no_batch() {
    for sql in [
        "SELECT count(*) FROM range(200000) a JOIN range(200000) b ON a.id > b.id + 200000",
        "SELECT max(m) FROM (SELECT mode(id) OVER (ORDER BY id) AS m FROM range(200000))",
    ] {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            let cdf = create_fixture();
            runtime.block_on(cdf.assert_error(
                &format!("SET statement_timeout = '1s'; {sql}"),
                TimedOut,
                "1s",
            ));
            drop(runtime);
            sender.send(()).unwrap();
        });
        receiver.recv_timeout(Duration::from_secs(30)).unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
}

#[tokio::test]
async fn open_result_fails_after_a_privilege_is_lost() {
    for (sql, revocation) in [
        ("SELECT * FROM SmallBoat", "REVOKE SELECT ON SmallBoat FROM ann"),
        ("SELECT * FROM SmallBoat", "REVOKE USAGE ON CATALOG main FROM ann"),
        ("SELECT * FROM v", "REVOKE SELECT ON Owner FROM bob"),
        ("SELECT is_member('g')", "ALTER GROUP g DROP USER ann"),
    ] {
        let cdf = create_fixture();
        cdf.run_sql(
            "CREATE USER ann; CREATE USER bob; CREATE GROUP g; ALTER GROUP g ADD USER ann;
             CREATE VIEW v AS SELECT name FROM Owner; ALTER VIEW v OWNER TO bob; GRANT USAGE ON CATALOG main TO ann, bob;
             GRANT SELECT ON SmallBoat TO ann; GRANT SELECT ON v TO ann; GRANT SELECT ON Owner TO bob",
        )
        .await;
        let mut rows = open_stream(&cdf.as_user("ann"), sql).await;
        cdf.run_sql("CREATE USER unrelated").await;
        rows.check_access().unwrap();
        cdf.run_sql(revocation).await;
        assert_eq!(rows.check_access().unwrap_err().kind(), PermissionDenied, "{revocation}");
        assert_eq!(rows.next().await.unwrap().unwrap_err().kind(), PermissionDenied, "{revocation}");
        assert_eq!(cdf.simulator.get_counters().instance_requests, 0);
    }
}

#[tokio::test]
async fn user_settings_limit_requests_and_set_the_time_zone() {
    let cdf = create_fixture();
    cdf.run_sql(
        "CREATE USER ann; GRANT USAGE, SELECT ON CATALOG main TO ann; ALTER USER ann SET max_cdf_requests = 1;
         ALTER USER ann SET TIME ZONE 'europe/oslo'; ALTER USER ann SET max_connections TO 3",
    )
    .await;
    let ann = cdf.as_user("ann");
    assert_eq!(ann.query_rows("SET TIME ZONE 'UTC'; RESET timezone; SHOW timezone").await, ["Europe/Oslo"]);
    let two_scans = "SELECT name FROM Owner UNION ALL SELECT name FROM SmallBoat";
    ann.assert_error(two_scans, TooLarge, "max_cdf_requests, which is 1").await;
    assert!(cdf.simulator.get_counters().instance_requests <= 1);
    assert_eq!(ann.query_rows("SELECT name FROM Owner").await.len(), 2);
    ann.assert_error("ALTER USER ann RESET ALL", PermissionDenied, "only the administrator").await;
    cdf.assert_error("ALTER USER ann SET max_connections = -1", InvalidArgument, "'-1'").await;
    cdf.assert_error("ALTER USER ann SET pushdown = off", UnknownObject, "max_cdf_requests").await;
    let statements = cdf.query_rows("SHOW CREATE USER ann").await;
    assert_eq!(statements[0].lines().count(), 4);
    assert_eq!(
        cdf.query_rows(&format!("DROP USER ann; {}; SHOW CREATE USER ann", statements[0])).await,
        statements
    );
    assert_eq!(cdf.query_rows("ALTER USER ann RESET ALL; SHOW CREATE USER ann").await, ["CREATE USER `ann`"]);
}

#[tokio::test]
async fn superuser_has_the_privileges_of_the_administrator() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE USER ann").await;
    let ann = cdf.as_user("ann");
    ann.assert_error("ALTER USER ann SUPERUSER", PermissionDenied, "only the administrator").await;
    cdf.run_sql("ALTER USER ann SUPERUSER").await;
    assert!(ann.session.is_administrator());
    assert_eq!(ann.query_rows("CREATE USER bob; SHOW USERS").await.len(), 2);
    assert_eq!(ann.query_rows("SELECT current_user(), count(*) FROM SmallBoat").await, ["ann 6"]);
    let rows = open_stream(&ann, "SELECT * FROM SmallBoat").await;
    cdf.run_sql("ALTER USER ann NOSUPERUSER").await;
    assert!(!ann.session.is_administrator());
    assert_eq!(rows.check_access().unwrap_err().kind(), PermissionDenied);
}

#[tokio::test]
async fn statement_memory_limit_applies_within_the_shared_pool() {
    let cdf = Fixture::with_engine_options(Project::new(), Options::default(), |options| {
        options.limits.max_memory_bytes = 256 << 20;
        options.limits.max_statement_memory_bytes = Some(16 << 20);
    });
    let collect =
        |row_count| format!("SELECT size(collect_list(repeat('x', 1000) || id)) FROM range({row_count})");
    cdf.assert_error(&collect(40_000), OutOfMemory, "memory limit").await;
    assert_eq!(cdf.query_rows(&collect(2000)).await, ["2000"]);
    let reservation = cdf.engine.reserve_memory("test", 200 << 20).unwrap();
    assert_eq!(cdf.engine.reserve_memory("test", 200 << 20).unwrap_err().kind(), OutOfMemory);
    reservation.grow(56 << 20);
    cdf.assert_error(&collect(2000), OutOfMemory, "memory limit").await;
}
