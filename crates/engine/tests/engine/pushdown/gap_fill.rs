//! `time_bucket_gapfill`, `locf` and `interpolate`.

use cdfsql_sim::Options;

use super::analysis_functions::build_project;
use crate::support::Fixture;

const READINGS: &str =
    "(VALUES ('a', TIMESTAMP '2025-01-01 01:10:00', 10), ('a', TIMESTAMP '2025-01-01 02:10:00', NULL),
    ('a', TIMESTAMP '2025-01-01 04:10:00', 40), ('b', TIMESTAMP '2025-01-01 03:00:00', 7)) r(k, t, v)";
const SIX_HOURS: &str = "t >= '2025-01-01' AND t < '2025-01-01 06:00:00'";

fn create_fixture() -> Fixture {
    Fixture::new(build_project(), Options::default())
}

#[tokio::test]
async fn empty_buckets_are_added_and_filled() {
    let cdf = create_fixture();
    let select = |value: &str, clauses: &str| {
        format!(
            "SELECT x FROM (SELECT time_bucket_gapfill('1 hour', t) AS b, {value} AS x FROM {READINGS} WHERE {clauses}) s \
             ORDER BY b"
        )
    };
    let of_a = format!("k = 'a' AND {SIX_HOURS} GROUP BY 1");
    let next = "(TIMESTAMP '2025-01-01 06:00:00', 0)";
    let cases = [
        (select("count(*)", &of_a), "NULL 1 1 NULL 1 NULL"),
        (select("coalesce(count(*), 0)", &of_a), "0 1 1 0 1 0"),
        (select("locf(max(v))", &of_a), "NULL 10 NULL NULL 40 40"),
        (select("locf(max(v), treat_null_as_missing => true) + 1", &of_a), "NULL 11 11 11 41 41"),
        (select("locf(max(v), (SELECT 5), true)", &of_a), "5 10 10 10 40 40"),
        (select("locf(max(k))", &of_a), "NULL a a a a a"),
        (select("interpolate(max(v))", &of_a), "NULL 10.0 20.0 30.0 40.0 NULL"),
        (select(&format!("interpolate(max(v), next => {next})"), &of_a), "NULL 10.0 20.0 30.0 40.0 20.0"),
        (select("locf(max(v))", &format!("{of_a} HAVING max(v) < 20")), "NULL 10 10 10 10 10"),
        (select("count(locf(max(v))) OVER ()", &of_a), "3 3 3 3 3 3"),
        (select("max(v)", &format!("k = 'c' AND {SIX_HOURS} GROUP BY 1")), "NULL NULL NULL NULL NULL NULL"),
        (
            select("max(v)", "t BETWEEN '2025-01-01 02:30:00' AND '2025-01-01 05:00:00' GROUP BY 1"),
            "NULL 7 40 NULL",
        ),
        (select("max(v)", &format!("{SIX_HOURS} AND '2025-01-01 04:00:00' < t GROUP BY 1")), "40 NULL"),
        (
            format!(
                "SELECT locf(max(v)) FROM {READINGS} GROUP BY k, \
                 time_bucket_gapfill('2 hours', t, '2025-01-01 02:00:00', '2025-01-01 08:00:00') ORDER BY k, 1 NULLS FIRST"
            ),
            "NULL 10 40 40 7 7 7",
        ),
    ];
    for dialect in ["databricks", "postgres"] {
        cdf.session.set_setting("dialect", dialect).unwrap();
        for (sql, expected) in &cases {
            assert_eq!(cdf.query_rows(sql).await.join(" "), *expected, "{dialect}: {sql}");
        }
    }
}

#[tokio::test]
async fn buckets_are_those_of_time_bucket_across_clock_changes() {
    let cdf = create_fixture();
    cdf.session.set_setting("timezone", "Europe/Oslo").unwrap();
    for (start, finish) in [("2025-03-28 07:10:00", "2025-04-02"), ("2025-10-25", "2025-10-28 00:05:00")] {
        for (width, zone) in [
            ("'1 day'", ", 'Europe/Oslo'"),
            ("'45 minutes'", ", 'Europe/Oslo'"),
            ("'2 hours'", ", 'Europe/Oslo'"),
            ("'1 month'", ", 'Europe/Oslo'"),
            ("INTERVAL 1 DAY", ""),
            ("'5 hours'", ""),
        ] {
            let bounds = format!("TIMESTAMP '{start}', TIMESTAMP '{finish}'");
            let filled = format!(
                "SELECT time_bucket_gapfill({width}, t{zone}, {bounds}) FROM {READINGS} WHERE v < 0 GROUP BY 1 ORDER BY 1"
            );
            let expected = format!(
                "SELECT DISTINCT time_bucket({width}, t{zone}) FROM explode(sequence({bounds}, INTERVAL 5 MINUTES)) s(t) \
                 WHERE t < TIMESTAMP '{finish}' ORDER BY 1"
            );
            assert_eq!(cdf.query_rows(&filled).await, cdf.query_rows(&expected).await, "{filled}");
        }
    }
    let dates = "SELECT time_bucket_gapfill('1 day', d), count(*) FROM VALUES (DATE '2025-01-02') v(d) \
        WHERE d > DATE '2024-12-31' AND d <= DATE '2025-01-02' GROUP BY 1 ORDER BY 1";
    assert_eq!(cdf.query_rows(dates).await, ["2025-01-01 NULL", "2025-01-02 1"]);
}

#[tokio::test]
async fn datapoints_outside_the_range_fill_the_first_and_last_buckets() {
    let cdf = create_fixture();
    let select = |values: &str, ids: &str, keys: &str| {
        format!(
            "SELECT {values} FROM time_series_datapoints WHERE instance_id IN ({ids}) \
             AND timestamp >= '2025-01-01' AND timestamp < '2025-01-01 00:50:00' \
             GROUP BY {keys} time_bucket_gapfill('10 minutes', timestamp) \
             ORDER BY {keys} time_bucket_gapfill('10 minutes', timestamp)"
        )
    };
    let pivot = "locf(max(value) FILTER (WHERE external_id = 'old'), NULL, true)";
    for pushdown in ["on", "off"] {
        cdf.run_sql(&format!("SET pushdown = {pushdown}")).await;
        for (sql, expected) in [
            (select("locf(avg(value))", "'s:linear'", ""), "0.0 20.0 40.0 40.0 40.0"),
            (select("interpolate(avg(value))", "'s:linear'", ""), "10.0 20.0 40.0 30.0 20.0"),
            (select("locf(avg(value), -1)", "'s:linear'", ""), "-1.0 20.0 40.0 40.0 40.0"),
            (
                select("locf(avg(value))", "'s:old', 's:single'", "external_id,"),
                "4.0 4.0 4.0 4.0 4.0 NULL 7.0 7.0 7.0 7.0",
            ),
            (select(pivot, "'s:old', 's:linear'", ""), "4.0 4.0 4.0 4.0 4.0"),
            (select("locf(last(string_value, timestamp))", "'s:text'", ""), "on off off off on"),
        ] {
            assert_eq!(cdf.query_rows(&sql).await.join(" "), expected, "pushdown {pushdown}: {sql}");
        }
    }
}

#[tokio::test]
async fn gap_filling_reads_aggregates_and_one_point_on_each_side() {
    let sql = "SELECT time_bucket_gapfill('1 hour', timestamp), interpolate(avg(value)) FROM time_series_datapoints \
        WHERE instance_id = 's:dense' AND timestamp >= '2025-01-10' AND timestamp < '2025-01-11' GROUP BY 1";
    let (rows, counters) = create_fixture().query_with_counters(sql).await;
    assert_eq!((rows.len(), counters.buckets, counters.datapoints), (24, 24, 2));
}

#[tokio::test]
async fn bounds_may_come_from_an_outer_row_or_a_function_parameter() {
    let cdf = create_fixture();
    let body = "SELECT time_bucket_gapfill('10 minutes', timestamp) AS b, locf(avg(value)) AS x FROM time_series_datapoints \
        WHERE instance_id = id AND timestamp >= since AND timestamp < since + INTERVAL 20 MINUTES GROUP BY 1";
    cdf.run_sql(&format!(
        "CREATE SCHEMA r; CREATE FUNCTION r.f(id STRING, since TIMESTAMP) RETURNS TABLE RETURN {body}"
    ))
    .await;
    let events =
        "VALUES ('s:linear', TIMESTAMP '2025-01-01'), ('s:counter', TIMESTAMP '2025-01-02') e(id, since)";
    for call in [format!("({body})"), "r.f(e.id, e.since)".to_owned()] {
        let sql = format!("SELECT x FROM {events}, LATERAL {call} ORDER BY b");
        assert_eq!(cdf.query_rows(&sql).await.join(" "), "0.0 20.0 45.0 45.0", "{sql}");
    }
}

#[tokio::test]
async fn bad_calls_name_their_cause() {
    let cdf = create_fixture();
    let group_by = |arguments: &str, condition: &str| {
        format!("SELECT 1 FROM {READINGS} WHERE {condition} GROUP BY time_bucket_gapfill({arguments})")
    };
    for (sql, expected) in [
        (group_by("'1 hour', t", "true"), "needs a start"),
        (group_by("'1 hour', t", "t > '2025-01-01'"), "needs a finish"),
        (group_by("'1 hour', t, '2025-01-02', '2025-01-01'", "true"), "finish must not be before start"),
        (group_by("'0 hours', t", SIX_HOURS), "bucket_width must be positive"),
        (group_by("'1 second', t, start => '1900-01-01'", SIX_HOURS), "and the limit is 1000000"),
        (group_by("'1 second', t, now() - INTERVAL 1 YEAR, now()", "true"), "and the limit is 1000000"),
        (group_by("'1 hour', t, t, now()", "true"), "start must not depend on the rows"),
        (group_by("'1 hour', t), time_bucket_gapfill('1 day', t", SIX_HOURS), "only one key"),
        (
            format!("SELECT time_bucket_gapfill('1 hour', t) FROM {READINGS} WHERE {SIX_HOURS}"),
            "key of GROUP BY",
        ),
        (format!("SELECT locf(max(v)) FROM {READINGS}"), "groups by time_bucket_gapfill"),
        (
            group_by("'1 hour', t", SIX_HOURS).replace("SELECT 1", "SELECT max(locf(v))"),
            "outside any aggregate",
        ),
        (group_by("'1 hour', t", SIX_HOURS).replace("SELECT 1", "SELECT locf(locf(max(v)))"), "each other"),
    ] {
        let message = cdf.expect_error_message(&sql).await;
        assert!(message.contains(expected), "{sql}: {message}");
    }
}
