//! Transactional DDL, and renaming.

use cdfsql_engine::ErrorKind::*;

use crate::small_project::create_fixture;
use crate::support::Fixture;

fn open_other_session(cdf: &Fixture) -> Fixture {
    Fixture {
        session: cdf.engine.create_session(cdfsql_engine::Identity::Administrator).unwrap(),
        ..cdf.clone()
    }
}

#[tokio::test]
async fn ddl_is_private_until_commit() {
    let cdf = create_fixture();
    let other = open_other_session(&cdf);
    cdf.session.begin_transaction();
    cdf.run_sql("CREATE SCHEMA s; CREATE VIEW s.a AS (SELECT 1 AS n); CREATE VIEW s.b AS SELECT * FROM s.a")
        .await;
    other.run_sql("CREATE VIEW unrelated AS SELECT 2 AS n").await;
    assert_eq!(cdf.query_rows("SELECT * FROM s.b, unrelated").await, ["1 2"]);
    let list_views = "SELECT table_name FROM information_schema.views";
    assert_eq!(cdf.query_sorted_rows(list_views).await, ["a", "b", "unrelated"]);
    assert_eq!(other.query_sorted_rows(list_views).await, ["unrelated"]);
    cdf.session.commit_transaction().await.unwrap();
    assert_eq!(other.query_sorted_rows(list_views).await, ["a", "b", "unrelated"]);
}

#[tokio::test]
async fn rollback_discards_ddl_and_temporary_views() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE TEMP VIEW t AS SELECT 1").await;
    cdf.session.begin_transaction();
    cdf.run_sql("CREATE VIEW v AS SELECT 2; CREATE OR REPLACE TEMP VIEW t AS SELECT 3").await;
    let savepoint = cdf.session.create_savepoint();
    cdf.run_sql("DROP VIEW v; DROP VIEW t").await;
    cdf.session.roll_back_to(&savepoint);
    assert_eq!(cdf.query_rows("SELECT * FROM v, t").await, ["2 3"]);
    cdf.session.roll_back_transaction();
    assert_eq!(cdf.query_rows("SELECT * FROM t").await, ["1"]);
    cdf.assert_error("SELECT * FROM v", UnknownTable, "v does not exist").await;
    let tables = cdf.session.list_temporary_tables().await.unwrap();
    assert_eq!(
        tables.iter().map(|table| (table.name.as_str(), table.columns.len())).collect::<Vec<_>>(),
        [("t", 1)]
    );
}

#[tokio::test]
async fn commit_fails_atomically_after_conflict_or_revoke() {
    let cdf = create_fixture();
    cdf.run_sql("CREATE USER ann; GRANT USAGE, CREATE ON CATALOG main TO ann").await;
    let ann = cdf.as_user("ann");
    for (concurrent_sql, expected) in [
        ("CREATE VIEW b AS SELECT 0", Conflict),
        ("DROP VIEW b; REVOKE CREATE ON CATALOG main FROM ann", PermissionDenied),
    ] {
        ann.session.begin_transaction();
        ann.run_sql("CREATE VIEW a AS SELECT 1; CREATE TEMP VIEW t AS SELECT 1").await;
        if expected == Conflict {
            ann.run_sql("CREATE VIEW b AS SELECT 1").await;
        }
        cdf.run_sql(concurrent_sql).await;
        assert_eq!(ann.session.commit_transaction().await.unwrap_err().kind(), expected);
        assert!(ann.query_rows("SHOW TABLES").await.is_empty());
    }
}

#[tokio::test]
async fn rename_moves_grants_and_leaves_references_to_the_name() {
    let cdf = create_fixture();
    cdf.run_sql(
        "CREATE VIEW m AS SELECT 1 AS n; CREATE VIEW report AS SELECT n FROM m; CREATE VIEW m_new AS SELECT 2 AS n;
         CREATE USER ann; GRANT USAGE, CREATE ON CATALOG main TO ann; GRANT SELECT ON m TO ann;
         ALTER TABLE m RENAME TO m_old; ALTER VIEW m_new RENAME TO m",
    )
    .await;
    assert_eq!(cdf.query_rows("SELECT * FROM report").await, ["2"]);
    let ann = cdf.as_user("ann");
    assert_eq!(ann.query_rows("SELECT * FROM m_old").await, ["1"]);
    ann.assert_error("SELECT * FROM m", PermissionDenied, "lacks SELECT").await;
    ann.assert_error("ALTER VIEW m_old RENAME TO x", PermissionDenied, "does not own").await;
    cdf.assert_error("ALTER VIEW m RENAME TO report", AlreadyExists, "report").await;
    cdf.assert_error("ALTER VIEW m RENAME TO smallboat", AlreadyExists, "defined by CDF").await;
    cdf.assert_error("ALTER TABLE SmallBoat RENAME TO x", ReadOnly, "comes from CDF").await;
}
