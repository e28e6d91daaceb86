//! Random statements over datapoints.

use super::{COMPARISONS, DATES, Generator, TIMES, quote_string};
use crate::pushdown::boundary_values::SERIES;

const ZONES: [&str; 4] = ["Europe/Oslo", "Europe/Oslo", "Asia/Kathmandu", "Australia/Lord_Howe"];
const LOCAL_TIMES: [&str; 5] =
    ["2024-03-31 02:30", "2024-03-31 03:00", "2024-10-27 02:30", "2024-10-27 02:00", "1970-01-01 01:00"];

impl Generator {
    /// Returns `time` moved by a duration or to a zone, or unchanged.
    fn generate_shifted_time(&mut self, time: &str) -> String {
        let zone = self.pick_one(&ZONES);
        let duration = self.pick_one(&["6 HOURS", "150 MINUTES", "1 DAY", "90 SECONDS"]);
        match self.0.u32(..6) {
            0 => format!("({time} - INTERVAL {duration})"),
            1 | 2 => format!("({time} AT TIME ZONE '{zone}')"),
            3 => format!("(from_utc_timestamp({time}, '{zone}') + INTERVAL {duration})"),
            _ => time.to_owned(),
        }
    }

    pub(super) fn generate_time_predicate(&mut self, time: &str) -> String {
        let (shifted, op) = (self.generate_shifted_time(time), self.pick_one(&COMPARISONS));
        match self.0.u32(..8) {
            0 | 1 => format!("{shifted} {op} '{}'", self.pick_one(&LOCAL_TIMES)),
            2 => format!("to_date({shifted}) {op} {}", self.pick_one(&DATES)),
            3 => format!(
                "(year({shifted}) = {} AND month({shifted}) {op} {})",
                self.pick_one(&[1969, 2024, 2024]),
                self.pick_one(&[3, 10, 12])
            ),
            4 => format!(
                "({time} BETWEEN '2024-03-30' AND '2024-04-02' AND {}({shifted}) {op} 1)",
                self.pick_one(&["hour", "day", "dayofweek"])
            ),
            5 => {
                let (pattern, text) = self.pick_one(&[
                    ("yyyy-MM", "2024-03"),
                    ("yyyyMMdd", "20240331"),
                    ("yyyy-MM-dd HH:mm", "2024-10-27 02:30"),
                    ("yyyy-MM-dd hh", "2024-03-31 03"),
                    ("MM/yyyy", "03/2024"),
                ]);
                format!("date_format({shifted}, '{pattern}') {op} '{text}'")
            }
            6 => format!(
                "extract(epoch FROM {time}) * 1000 {op} {}",
                self.pick_one(&[-1, 1_711_846_800_000_i64])
            ),
            _ => format!("unix_millis({time}) {op} {}", self.pick_one(&[0, 1_711_846_800_001_i64])),
        }
    }

    fn generate_value_predicate(&mut self) -> String {
        let subject =
            self.pick_one(&["d.value", "d.value", "1 - d.value * 2", "abs(d.value - 4)", "d.value / 4"]);
        match self.0.u32(..5) {
            0 => format!("d.value IS {}NULL", self.pick_or_empty("NOT ")),
            1 => "(d.value NOT BETWEEN -1.5 AND 9 OR d.value IN (1, 2.25))".to_owned(),
            _ => format!(
                "{subject} {} {}",
                self.pick_one(&COMPARISONS),
                self.pick_one(&["-1.5", "2", "5.75", "9.5"])
            ),
        }
    }

    fn generate_report_call(&mut self) -> String {
        let function = self.pick_one(&["sum", "avg", "min", "max", "count"]);
        let condition = self.pick_one(&["d.external_id = 'dense'", "d.space = 'a'", "hour(d.timestamp) < 3"]);
        match self.0.u32(..6) {
            0 => format!("{function}(d.value) FILTER (WHERE {condition})"),
            1 => format!(
                "{function}(CASE WHEN {condition} THEN d.value * 2 {} END)",
                self.pick_or_empty("ELSE 1")
            ),
            2 => format!(
                "{function}({})",
                self.pick_one(&["d.value / 8", "3 - d.value", "-d.value * 0.5 + 1", "1"])
            ),
            _ => self.pick_one(&["count(*)", "min(d.timestamp)", "max(d.timestamp)"]).to_owned(),
        }
    }

    /// A statement that looks up points near times, at the ends of buckets or within ranges. Points of two series
    /// can tie in time, so an order by time is always within one series.
    pub(super) fn generate_report_query(&mut self) -> String {
        let table = "time_series_datapoints d";
        let filter = match self.0.u32(..6) {
            0 | 1 => self.generate_time_predicate("d.timestamp"),
            2 => self.generate_value_predicate(),
            _ => "true".to_owned(),
        };
        let ids = self.generate_list(3, |generator| quote_string(generator.pick_one(&SERIES))).join(", ");
        let named = format!("d.instance_id IN ({ids}) AND {filter}");
        let (operator, direction, pick) = self.pick_one(&[
            ("<=", "DESC", "max_by"),
            ("<", "DESC", "max_by"),
            (">=", "ASC", "min_by"),
            (">", "ASC", "min_by"),
        ]);
        let id = self.pick_one(&["o.series_instance_id", "o.series_instance_id", "'a:dense'", "'a:old'"]);
        let offset = self.pick_one(&["", "", " + INTERVAL 500 MICROSECONDS"]);
        let near = format!("d.instance_id = {id} AND d.timestamp {operator} o.since{offset} AND {filter}");
        let during =
            format!("{near} AND d.timestamp BETWEEN o.since - INTERVAL 5 HOURS AND o.since + INTERVAL 1 DAY");
        let (kind, limit) = (self.pick_or_empty("LEFT"), self.pick_one(&[1, 1, 2, 7, 40]));
        let order = format!("ORDER BY d.timestamp {direction}");
        let calls = self.generate_list(3, Self::generate_report_call).join(", ");
        let (shifted, zone) = (self.generate_shifted_time("d.timestamp"), self.pick_one(&ZONES));
        let bucket = match self.0.u32(..5) {
            0 | 1 => format!("to_date({shifted})"),
            2 => format!("date_trunc('{}', {shifted})", self.pick_one(&["hour", "month"])),
            3 => format!(
                "time_bucket('{}', d.timestamp, '{zone}')",
                self.pick_one(&["1 day", "2 hours", "1 month"])
            ),
            _ => format!(
                "time_bucket(INTERVAL {}, d.timestamp)",
                self.pick_one(&["1 DAY", "1 MONTH", "'1 6' DAY TO HOUR"])
            ),
        };
        match self.0.u32(..14) {
            0 => format!("SELECT o.instance_id, d.timestamp, d.value FROM Other o ASOF {kind} JOIN {table} ON {}", near.trim_end_matches(" AND true")),
            1 => format!("SELECT o.instance_id, x.* FROM Other o {kind} JOIN LATERAL (SELECT d.timestamp FROM {table} WHERE {near} {order} LIMIT {limit}) x ON true"),
            2 => format!("SELECT o.instance_id, (SELECT {pick}(d.value, d.timestamp) FROM {table} WHERE {near}) FROM Other o"),
            3 => format!("SELECT o.instance_id, {pick}(d.value, d.timestamp), {calls} FROM Other o {kind} JOIN {table} ON {during} GROUP BY 1"),
            4 => format!("SELECT o.name, {bucket}, {calls} FROM {table} JOIN Other o ON {during} GROUP BY 1, 2"),
            5 => format!("SELECT o.instance_id FROM Other o WHERE {}EXISTS (SELECT 1 FROM {table} WHERE {during})", self.pick_or_empty("NOT ")),
            6 => format!("SELECT DISTINCT ON (d.instance_id) d.instance_id, d.value FROM {table} WHERE {named} ORDER BY d.instance_id, d.timestamp {direction}"),
            7 => format!(
                "SELECT d.instance_id, d.timestamp FROM {table} WHERE {named} QUALIFY row_number() OVER (PARTITION BY d.instance_id, {} {order}) <= {limit}",
                if self.0.bool() { &bucket } else { "d.space" }
            ),
            8 => format!(
                "SELECT d.instance_id, {bucket}, last(d.value, d.timestamp) - first(d.value, d.timestamp){} FROM {table} WHERE {named} GROUP BY 1, 2",
                self.pick_or_empty(", sum(d.value)")
            ),
            9 => format!("SELECT {bucket}, {calls} FROM {table} WHERE {named} GROUP BY 1"),
            10 => format!("SELECT * FROM (SELECT d.space, {bucket} AS k, d.value FROM {table} WHERE {named}) PIVOT (avg(value) FOR space IN ('a', 'b'))"),
            11 => format!(
                "WITH b AS (SELECT {} AS since) SELECT {calls} FROM {table}, b WHERE {named} AND d.timestamp {operator} b.since",
                self.pick_one(&TIMES[2..])
            ),
            12 => format!(
                "SELECT d.instance_id, d.timestamp, d.value FROM {table} WHERE {named} AND d.timestamp {operator} {}
                 AND d.aggregates = '{}' AND d.granularity = '{}'",
                self.pick_one(&TIMES),
                self.pick_one(&["max", "average", "stepInterpolation"]),
                self.pick_one(&["7m", "5h", "3d", "1mo"])
            ),
            _ => format!("SELECT d.instance_id, d.timestamp, d.value FROM {table} WHERE {named} AND {}", self.generate_value_predicate()),
        }
    }

    pub(super) fn generate_series_query(&mut self) -> String {
        let ids = self.generate_list(3, |generator| quote_string(generator.pick_one(&SERIES))).join(", ");
        let bound = |generator: &mut Self| match generator.0.u32(..8) {
            0 => format!(
                "CAST(d.timestamp AS DATE) {} {}",
                generator.pick_one(&COMPARISONS),
                generator.pick_one(&DATES)
            ),
            1 => generator.pick_one(&["d.value > 3", "true", "true"]).to_owned(),
            2 => format!(
                "(d.timestamp < {} OR d.timestamp >= {})",
                generator.pick_one(&TIMES),
                generator.pick_one(&TIMES)
            ),
            _ => format!(
                "d.timestamp {} {}",
                generator.pick_one(&["<", "<=", ">", ">=", ">", ">="]),
                generator.pick_one(&TIMES)
            ),
        };
        let range = self.generate_list(2, bound).join(" AND ");
        let bucket = |generator: &mut Self| match generator.0.u32(..6) {
            0 | 1 => format!(
                "date_trunc('{}', d.timestamp)",
                generator.pick_one(&["minute", "hour", "day", "week", "month", "quarter", "year"])
            ),
            2 => format!(
                "date_bin(INTERVAL {}, d.timestamp, {})",
                generator.pick_one(&["7 MINUTES", "5 HOURS", "3 DAYS", "90 SECONDS"]),
                generator.pick_one(&TIMES[2..7])
            ),
            3 => format!(
                "floor(unix_timestamp(d.timestamp) / {0}) * {0}",
                generator.pick_one(&[300, 7_200, 86_400, 100_000])
            ),
            4 => generator
                .pick_one(&[
                    "CAST(d.timestamp AS DATE)",
                    "year(d.timestamp)",
                    "date_format(d.timestamp, 'yyyy-MM-dd HH')",
                    "date_format(d.timestamp, 'MMM E')",
                    "hour(d.timestamp)",
                    "time_bucket(INTERVAL 6 HOURS, d.timestamp)",
                ])
                .to_owned(),
            _ => generator.pick_one(&["d.external_id", "d.external_id", "'x'"]).to_owned(),
        };
        let buckets = self.generate_list(2, bucket).join(", ");
        let calls = self
            .generate_list(4, |generator| {
                generator
                    .pick_one(&[
                        "count(*)",
                        "count(d.value)",
                        "sum(d.value)",
                        "avg(d.value)",
                        "min(d.value)",
                        "max(d.value)",
                        "min(d.timestamp)",
                        "max(d.timestamp)",
                    ])
                    .to_owned()
            })
            .join(", ");
        let (table, kind) = ("time_series_datapoints d", self.pick_or_empty("LEFT"));
        let (named, of_row) = (
            format!("d.instance_id IN ({ids}) AND {range}"),
            format!("d.instance_id = o.series_instance_id AND {range}"),
        );
        match self.0.u32(..12) {
            0 => format!(
                "SELECT d.instance_id, d.timestamp, d.value, d.string_value FROM {table} WHERE {named}"
            ),
            1 => format!("SELECT {calls} FROM {table} WHERE {named}"),
            2..=4 => format!("SELECT {buckets}, {calls} FROM {table} WHERE {named} GROUP BY {buckets}"),
            5 => format!(
                "SELECT o.name, {buckets}, {calls} FROM Other o {kind} JOIN {table} ON {of_row} GROUP BY o.name, {buckets}"
            ),
            6 => format!(
                "SELECT o.instance_id, x.* FROM Other o {kind} JOIN LATERAL (SELECT {calls} FROM {table} WHERE {of_row}) x ON true"
            ),
            7 => format!(
                "SELECT o.instance_id, x.* FROM Other o {kind} JOIN LATERAL \
                 (SELECT d.timestamp, d.value FROM {table} WHERE {of_row} ORDER BY d.timestamp {} LIMIT {}) x ON true",
                self.pick_or_empty("DESC"),
                self.pick_one(&[1, 1, 3])
            ),
            8 => format!(
                "SELECT d.instance_id, max_by(d.value, d.timestamp), {}(d.timestamp) FROM {table} WHERE {named} GROUP BY 1",
                self.pick_one(&["min", "max"])
            ),
            9 => format!(
                "SELECT o.instance_id, {calls} FROM Other o JOIN {table} ON {of_row} AND d.timestamp >= o.since GROUP BY 1"
            ),
            10 => format!(
                "SELECT o.instance_id FROM Other o WHERE {}EXISTS (SELECT 1 FROM {table} WHERE {of_row})",
                self.pick_or_empty("NOT ")
            ),
            _ => format!(
                "SELECT d.instance_id, d.timestamp, d.count, d.sum FROM time_series_aggregates d \
                 WHERE d.granularity = '{}' AND {}",
                self.pick_one(&["1h", "2h", "12h", "5h", "1d", "7d", "1mo", "90m"]),
                named.replace("d.value", "d.max")
            ),
        }
    }
}
