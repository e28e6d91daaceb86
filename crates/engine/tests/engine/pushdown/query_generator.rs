//! Random statements over the project in [`super::boundary_values`], in Databricks SQL.

mod series;

use fastrand::Rng;

use super::analysis_generator::generate_analysis_query;
use super::boundary_values::{SPACES, TEXTS};

pub struct Statement {
    pub time_zone: &'static str,
    pub sql: String,
    /// Whether the order of the rows is part of the answer.
    pub ordered: bool,
}

pub fn generate_statement(seed: u64) -> Statement {
    let mut generator = Generator(Rng::with_seed(seed));
    let time_zone = generator.pick_one(&["UTC", "UTC", "Europe/Oslo", "Asia/Kolkata", "America/Sao_Paulo"]);
    let (sql, ordered) = match generator.0.u32(0..28) {
        0..=5 => (
            format!(
                "SELECT instance_id, {} FROM Thing a WHERE {}",
                generator.pick_one(&COLUMNS),
                generator.generate_predicate("a", 3)
            ),
            false,
        ),
        6..=9 => (generator.generate_aggregate(), false),
        10..=12 => (generator.generate_top_k(), true),
        13..=16 => (generator.generate_join(), false),
        17 | 18 => (generator.generate_nested(), false),
        19..=21 => (generator.generate_series_query(), false),
        22 | 23 => (generate_analysis_query(&mut generator.0), false),
        _ => (generator.generate_report_query(), false),
    };
    Statement { time_zone, sql, ordered }
}

const COLUMNS: [&str; 17] = [
    "t",
    "norsk",
    "e",
    "b",
    "i",
    "l",
    "big",
    "f",
    "d",
    "q",
    "ts",
    "dt",
    "j",
    "r",
    "r_instance_id",
    "tags",
    "rs",
];
const SORTABLE: [&str; 15] =
    ["t", "norsk", "e", "b", "i", "l", "big", "f", "d", "q", "ts", "dt", "r", "space", "lastUpdatedTime"];
const COMPARISONS: [&str; 8] = ["=", "=", "<>", "<", "<=", ">", ">=", "<=>"];
const INTEGERS: [&str; 16] = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "7",
    "1.5",
    "-0.5",
    "2.0",
    "2.5e0",
    "2147483647",
    "2147483648",
    "-2147483649",
    "9007199254740993",
    "9223372036854775807",
    "1e19",
];
const FLOATS: [&str; 14] = [
    "0",
    "0.1",
    "0.10000000149011612",
    "-0.0",
    "1",
    "1.25",
    "2.5",
    "-3.75",
    "0.3",
    "1e300",
    "16777217",
    "double('inf')",
    "double('-inf')",
    "double('nan')",
];
const TIMES: [&str; 12] = [
    "'2024-03-31 00:00:00'",
    "'2024-03-31'",
    "TIMESTAMP '2024-03-31 01:00:00Z'",
    "TIMESTAMP '2024-03-31 01:00:00.0005Z'",
    "TIMESTAMP '2024-03-30 22:59:59.999Z'",
    "TIMESTAMP '2024-04-01 12:34:56.789'",
    "TIMESTAMP '2024-03-29 07:15:00+02:00'",
    "DATE '2024-04-01'",
    "TIMESTAMP '1969-12-31 23:59:59.9995Z'",
    "TIMESTAMP '1970-01-01 00:00:00Z'",
    "TIMESTAMP '9999-12-31 00:00:00Z'",
    "TIMESTAMP '0001-01-02 00:00:00Z'",
];
const DATES: [&str; 6] = [
    "DATE '2024-03-31'",
    "'2024-03-30'",
    "DATE '2024-04-02'",
    "DATE '1969-12-31'",
    "DATE '9999-12-31'",
    "TIMESTAMP '2024-03-31 12:00:00'",
];

struct Generator(Rng);

fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

impl Generator {
    fn pick_one<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())]
    }

    fn generate_list(
        &mut self,
        max_count: usize,
        mut generate_item: impl FnMut(&mut Self) -> String,
    ) -> Vec<String> {
        (0..self.0.usize(1..=max_count)).map(|_| generate_item(self)).collect()
    }

    fn pick_or_empty(&mut self, text: &'static str) -> &'static str {
        if self.0.bool() { text } else { "" }
    }

    fn generate_space(&mut self) -> &'static str {
        if self.0.u32(..8) == 0 {
            self.pick_one(&["nowhere", "not a space", ""])
        } else {
            self.pick_one(&SPACES)
        }
    }

    fn generate_other_id(&mut self) -> String {
        format!("{}:o{}", self.generate_space(), self.0.u32(..14))
    }

    fn generate_literal(&mut self, column: &str) -> String {
        if self.0.u32(..25) == 0 {
            return "NULL".to_owned();
        }
        match column {
            "t" | "norsk" | "tags" | "j" => quote_string(self.pick_one(&TEXTS)),
            "e" => quote_string(self.pick_one(&["on", "off", "idle", "ON", "gone"])),
            "b" => self.pick_one(&["true", "false"]).to_owned(),
            "i" | "l" | "big" => self.pick_one(&INTEGERS).to_owned(),
            "ints" => self.0.u32(..4).to_string(),
            "f" | "d" | "q" => self.pick_one(&FLOATS).to_owned(),
            "ts" | "createdTime" => self.pick_one(&TIMES).to_owned(),
            "dt" => self.pick_one(&DATES).to_owned(),
            "space" | "r_space" => quote_string(self.generate_space()),
            "external_id" => quote_string(&format!("{}{}", self.pick_one(&TEXTS), self.0.u32(..40))),
            "instance_id" => quote_string(&format!(
                "{}:{}{}",
                self.generate_space(),
                self.pick_one(&TEXTS),
                self.0.u32(..40)
            )),
            "r" => format!("'o{}'", self.0.u32(..14)),
            _ => quote_string(&self.generate_other_id()),
        }
    }

    fn generate_predicate(&mut self, table: &str, depth: u32) -> String {
        match self.0.u32(..if depth == 0 { 5 } else { 10 }) {
            0..=4 => self.generate_comparison(table),
            5 | 6 => {
                format!(
                    "({} AND {})",
                    self.generate_predicate(table, depth - 1),
                    self.generate_predicate(table, depth - 1)
                )
            }
            7 => format!(
                "({} OR {})",
                self.generate_predicate(table, depth - 1),
                self.generate_predicate(table, depth - 1)
            ),
            8 => format!("NOT ({})", self.generate_predicate(table, depth - 1)),
            _ => {
                let test = self.pick_one(&["IS TRUE", "IS NOT TRUE", "IS FALSE", "IS NOT FALSE", "IS NULL"]);
                format!("(({}) {test})", self.generate_predicate(table, depth - 1))
            }
        }
    }

    fn generate_comparison(&mut self, a: &str) -> String {
        let column = self.pick_one(&[
            "t",
            "t",
            "norsk",
            "e",
            "b",
            "i",
            "i",
            "l",
            "big",
            "f",
            "d",
            "q",
            "ts",
            "ts",
            "dt",
            "space",
            "external_id",
            "instance_id",
            "r",
            "r_space",
            "r_instance_id",
            "createdTime",
        ]);
        let (not, op) = (self.pick_or_empty("NOT "), self.pick_one(&COMPARISONS));
        match self.0.u32(..16) {
            0..=4 => format!("{a}.{column} {op} {}", self.generate_literal(column)),
            5 => format!("{} {op} {a}.{column}", self.generate_literal(column)),
            6 | 7 => format!(
                "{a}.{column} {not}IN ({})",
                self.generate_list(6, |generator| generator.generate_literal(column)).join(", ")
            ),
            8 => format!(
                "{a}.{column} {not}BETWEEN {} AND {}",
                self.generate_literal(column),
                self.generate_literal(column)
            ),
            9 => format!("{a}.{} IS {not}NULL", self.pick_one(&COLUMNS)),
            10 | 11 => {
                let column = self.pick_one(&["t", "t", "norsk", "external_id", "space", "instance_id", "e"]);
                let start =
                    format!("{}{}", if column == "instance_id" { "a:" } else { "" }, self.pick_one(&TEXTS));
                match self.0.u32(..4) {
                    0 => format!("startswith({a}.{column}, {})", quote_string(&start)),
                    _ => {
                        let pattern = quote_string(&format!(
                            "{}{}",
                            start.replace('\\', "\\\\"),
                            self.pick_one(&["%", "%", "_%", "", "%a"])
                        ));
                        format!("{a}.{column} {not}{} {pattern}", self.pick_one(&["LIKE", "LIKE", "ILIKE"]))
                    }
                }
            }
            12 => {
                let list = self.pick_one(&["tags", "ints", "rs_instance_id"]);
                let items = self.generate_list(3, |generator| {
                    generator
                        .generate_literal(list)
                        .replace("NULL", if list == "ints" { "9" } else { "'none'" })
                });
                match self.0.bool() {
                    true => format!("array_contains({a}.{list}, {})", items[0]),
                    false => format!("arrays_overlap({a}.{list}, array({}))", items.join(", ")),
                }
            }
            13 => format!(
                "({a}.r_space = {} AND {a}.r IN ({}))",
                self.generate_literal("space"),
                self.generate_list(4, |generator| generator.generate_literal("r")).join(", ")
            ),
            14 => match self.0.u32(..5) {
                4 => self.generate_time_predicate(&format!("{a}.ts")),
                0 => format!(
                    "year({a}.{}) {op} {}",
                    self.pick_one(&["ts", "dt"]),
                    self.pick_one(&[1969, 1970, 2024, 2025])
                ),
                1 => format!("CAST({a}.ts AS DATE) {op} {}", self.pick_one(&DATES)),
                2 => format!(
                    "date_trunc('{}', {a}.ts) {op} {}",
                    self.pick_one(&["hour", "day", "month"]),
                    self.pick_one(&TIMES)
                ),
                _ => {
                    format!(
                        "CAST({a}.{} AS DOUBLE) {op} {}",
                        self.pick_one(&["i", "big"]),
                        self.pick_one(&INTEGERS)
                    )
                }
            },
            _ => self.pick_one(&["#.b", "#.i < #.l", "length(#.t) > 1", "size(#.tags) = 0"]).replace('#', a),
        }
    }

    fn generate_filter(&mut self, table: &str) -> String {
        if self.0.u32(..3) == 0 { "true".to_owned() } else { self.generate_predicate(table, 1) }
    }

    fn generate_aggregate(&mut self) -> String {
        let key = |generator: &mut Self| {
            let keys = [
                "t",
                "norsk",
                "e",
                "b",
                "i",
                "l",
                "big",
                "f",
                "dt",
                "space",
                "r",
                "r_space",
                "r_instance_id",
                "upper(t)",
                "i > 1",
                "'x'",
                "1 + 1",
            ];
            generator.pick_one(&keys).to_owned()
        };
        let call = |generator: &mut Self| match generator.0.u32(..8) {
            0 | 1 => "count(*)".to_owned(),
            2 => format!("count({})", generator.pick_one(&COLUMNS)),
            3 => format!("count(DISTINCT {})", key(generator)),
            4 | 5 => format!("{}({})", generator.pick_one(&["min", "max"]), generator.pick_one(&SORTABLE)),
            6 => format!(
                "{}({})",
                generator.pick_one(&["sum", "avg"]),
                generator.pick_one(&["i", "q", "CAST(i AS DECIMAL(38, 10))", "CAST(i AS DOUBLE)"])
            ),
            _ => generator
                .pick_one(&[
                    "sum(l)",
                    "sum(CAST(big AS DECIMAL(38, 0)))",
                    "sum(DISTINCT i)",
                    "count(*) FILTER (WHERE b)",
                    "max(CASE WHEN t IS NULL THEN 1 ELSE 0 END)",
                ])
                .to_owned(),
        };
        let (filter, keys, calls) = (
            self.generate_filter("a"),
            self.generate_list(2, key).join(", "),
            self.generate_list(7, call).join(", "),
        );
        match self.0.u32(..6) {
            0 | 1 => format!("SELECT {calls} FROM Thing a WHERE {filter}"),
            2 => format!("SELECT DISTINCT {keys} FROM Thing a WHERE {filter}"),
            _ => format!(
                "SELECT {keys}, {calls} FROM Thing a WHERE {filter} GROUP BY {keys} {}",
                self.pick_or_empty("HAVING count(*) > 2")
            ),
        }
    }

    /// A statement whose input is empty or restricted by a subquery's LIMIT.
    fn generate_nested(&mut self) -> String {
        let filter = format!("{}{}", self.generate_filter("a"), self.pick_or_empty(" AND a.t = 'none'"));
        let (key, limit) = (self.pick_one(&SORTABLE), self.pick_one(&[1, 5, 200]));
        let first_rows =
            format!("(SELECT * FROM Thing a WHERE {filter} ORDER BY q DESC, instance_id LIMIT {limit}) a");
        match self.0.u32(..5) {
            0 => format!("SELECT DISTINCT 'x' FROM Thing a WHERE {filter}"),
            1 => format!(
                "SELECT 1, count(*), max(i) FROM Thing a WHERE {filter} GROUP BY {}",
                self.pick_one(&["1", "ALL"])
            ),
            2 => format!("SELECT instance_id FROM {first_rows} ORDER BY {key}, instance_id LIMIT 3"),
            3 => format!("SELECT count(*), min({key}) FROM {first_rows} WHERE {}", self.generate_filter("a")),
            _ => format!(
                "SELECT e, count(*) FROM Thing a WHERE {filter} GROUP BY ROLLUP(e) HAVING count(*) < {limit}"
            ),
        }
    }

    /// Rows that tie may come in any order, so either only the keys are shown or the id settles ties.
    fn generate_top_k(&mut self) -> String {
        let mut keys = self.generate_list(3, |generator| generator.pick_one(&SORTABLE).to_owned());
        keys.extend(self.0.bool().then(|| "instance_id".to_owned()));
        let order: Vec<_> = keys
            .iter()
            .map(|key| {
                format!(
                    "{key} {} {}",
                    self.pick_or_empty("DESC"),
                    self.pick_one(&["", "NULLS FIRST", "NULLS LAST"])
                )
            })
            .collect();
        let (limit, offset) = (self.pick_one(&[1, 3, 10, 60, 500]), self.pick_one(&[0, 0, 2, 50]));
        format!(
            "SELECT {} FROM Thing a WHERE {} ORDER BY {} LIMIT {limit} OFFSET {offset}",
            keys.join(", "),
            self.generate_filter("a"),
            order.join(", ")
        )
    }

    fn generate_join(&mut self) -> String {
        let on = self.pick_one(&[
            "a.r_instance_id = o.instance_id",
            "a.r_instance_id = o.instance_id",
            "a.r_space = o.space AND a.r = o.external_id",
            "a.r = o.external_id",
            "a.r_instance_id <=> o.parent_instance_id",
            "a.r_space <=> o.parent_space AND a.r <=> o.parent",
            "(a.t = o.name OR a.t IS NULL AND o.name IS NULL)",
            "array_contains(a.rs_instance_id, o.instance_id)",
            "array_contains(a.tags, o.name)",
            "a.i = o.n",
            "a.r_instance_id = concat(o.space, ':', o.external_id)",
            "a.r_space || ':' || a.r = o.instance_id",
            "a.ts BETWEEN o.since AND o.since + INTERVAL 1 HOUR",
            "a.q = o.n",
            "a.t = o.name AND a.i > o.n",
            "a.l <= o.n AND a.space = o.space",
            "(o.n IS NULL OR a.i = o.n)",
        ]);
        let things = self.generate_filter("a");
        let others = self.pick_one(&[
            "true",
            "true",
            "o.n > 2",
            "o.name = 'a'",
            "o.space = 'b'",
            "o.external_id IN ('o1', 'o2')",
            "o.name IS NULL",
        ]);
        let (not, kind) = (self.pick_or_empty("NOT "), self.pick_one(&["", "", "LEFT", "RIGHT", "FULL"]));
        match self.0.u32(..11) {
            0 | 1 => format!(
                "SELECT a.instance_id, o.instance_id FROM Thing a {kind} JOIN Other o ON {on} WHERE {things} AND {others}"
            ),
            2 => format!(
                "SELECT a.instance_id, o.instance_id FROM Other o {kind} JOIN Thing a ON {on} AND {things} WHERE {others}"
            ),
            3 => format!(
                "SELECT a.instance_id FROM Thing a WHERE {things} AND {not}EXISTS (SELECT 1 FROM Other o WHERE {on} AND {others})"
            ),
            4 => format!(
                "SELECT o.instance_id FROM Other o WHERE {others} OR {not}EXISTS (SELECT 1 FROM Thing a WHERE {on} AND {things})"
            ),
            5 => format!(
                "SELECT a.instance_id FROM Thing a WHERE {things} AND a.t {not}IN (SELECT o.name FROM Other o WHERE {others})"
            ),
            6 => format!(
                "SELECT o.instance_id, (SELECT count(*) FROM Thing a WHERE {on} AND {things}) FROM Other o WHERE {others}"
            ),
            7 => format!(
                "SELECT o.instance_id, x.id FROM Other o {} JOIN LATERAL \
                 (SELECT a.instance_id AS id FROM Thing a WHERE {on} AND {things} ORDER BY a.q DESC, 1 LIMIT 2) x ON true WHERE {others}",
                self.pick_or_empty("LEFT")
            ),
            8 => format!(
                "SELECT a.instance_id, p.instance_id FROM Other p, Thing a, Other o \
                 WHERE {on} AND o.parent_instance_id = p.instance_id AND {things} AND {}",
                others.replace("o.", "p.")
            ),
            9 => format!(
                "SELECT x.id, o.name FROM (SELECT a.instance_id AS id, explode(a.rs_instance_id) AS target FROM Thing a WHERE {things}) x \
                 JOIN Other o ON o.instance_id = x.target WHERE {others}"
            ),
            _ => format!(
                "SELECT o.instance_id, x.n FROM Other o {kind} JOIN (SELECT r_instance_id, count(*) AS n FROM Thing a WHERE {things} GROUP BY 1) x \
                 ON x.r_instance_id = o.instance_id WHERE {others}"
            ),
        }
    }
}
