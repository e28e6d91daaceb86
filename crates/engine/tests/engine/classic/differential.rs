//! Random statements on the classic tables give the same rows with pushdown on and off, also under faults.

use cdfsql_sim::{Fault, RequestKind, ScriptedFault};
use fastrand::Rng;

use super::create_fixture;

/// Each table, its key, and predicates on it. `?` is a comparison operator, and `#` a number.
const TABLES: [(&str, &str, &[&str]); 8] = [
    (
        "_cdf.events",
        "id",
        &[
            "type = 'alarm'",
            "type IN ('Alarm', 'work')",
            "type = ''",
            "type <> 'work'",
            "type LIKE 'al%'",
            "subtype ? 'kind #'",
            "startTime ? TIMESTAMP '2025-01-01 00:00:00' + INTERVAL # MINUTE",
            "endTime ? '2025-01-01 03:00:00.0005'",
            "endTime IS NULL",
            "startTime IS NULL",
            "createdTime ? '1960-01-01'",
            "date_trunc('hour', lastUpdatedTime) ? '2025-01-01 02:00'",
            "array_contains(assetIds, #)",
            "arrays_overlap(assetIds, array(#, 3, NULL))",
            "assetIds = array(2, 152)",
            "metadata['site'] = 'north'",
            "metadata['Site'] = 'south'",
            "metadata['site'] IN ('North', 'south')",
            "metadata['note'] = repeat('x', 300)",
            "metadata['note'] = ''",
            "dataSetId IN (1, #)",
            "dataSetId <=> 2",
            "id ? #",
            "id ? #.5",
            "externalId = 'event-#'",
            "externalId LIKE 'event-#_'",
        ],
    ),
    (
        "_cdf.assets",
        "id",
        &[
            "name = 'Pump 3'",
            "name IN ('pump 1', 'Valve #')",
            "startswith(name, 'pump')",
            "name = repeat('n', 200)",
            "parentId IS NULL",
            "parentId IN (#, 0, 4)",
            "parentExternalId IN ('asset-#', 'unknown')",
            "rootId ? 2",
            "array_contains(labels, 'green')",
            "array_contains_all(labels, array('red', 'green'))",
            "labels IS NULL",
            "metadata.site = 'North'",
            "id IN (1, 2, #, -3)",
        ],
    ),
    (
        "_cdf.files",
        "id",
        &[
            "name IN ('file 1', 'file 2', 'File 3')",
            "directory LIKE '/a/%'",
            "directory = '/a'",
            "uploaded",
            "NOT uploaded",
            "array_contains(assetIds, #)",
            "array_contains(labels, 'red')",
            "metadata['site'] IN ('north', 'south')",
            "uploadedTime ? '2025-01-01'",
        ],
    ),
    (
        "_cdf.relationships",
        "externalId",
        &[
            "confidence ? 0.3",
            "confidence ? 1",
            "confidence ? 0",
            "targetType = 'timeSeries'",
            "targetType = 'timeseries'",
            "sourceExternalId IN ('asset-#', 'asset-2', '')",
            "externalId IN ('link-#', 'link-1')",
            "externalId LIKE 'link-1%'",
            "startTime ? '2025-01-01 00:30'",
        ],
    ),
    (
        "_cdf.timeseries",
        "id",
        &[
            "isString",
            "assetId = 2",
            "unit = 'm3/h'",
            "name IN ('Flow', 'level')",
            "externalId IS NULL",
            "NOT isStep",
        ],
    ),
    (
        "_cdf.datasets",
        "id",
        &["writeProtected", "externalId LIKE 'set%'", "id ? 2", "metadata['site'] = 'south'"],
    ),
    (
        "_cdf_sequences.`Well-1`",
        "rowNumber",
        &["rowNumber ? #", "rowNumber ? -1", "rowNumber IN (10, #, 200)", "rock IS NULL", "depth ? 3"],
    ),
    (
        "(SELECT * FROM _cdf.datapoints WHERE timestamp < '2025-01-01 00:20' AND id IN (1, 3, 4, 5))",
        "id, timestamp",
        &[
            "id ? 3",
            "externalId = 'flow'",
            "externalId LIKE 'sp%'",
            "externalId IS NULL",
            "timestamp ? '2025-01-01 00:10'",
            "value ? 1005",
        ],
    ),
];

/// Each join of the table `t` with a second table, as the indexes of both in [`TABLES`] and a condition.
const JOINS: [(usize, usize, &str); 8] = [
    (1, 0, "array_contains(u.assetIds, t.id)"),
    (1, 1, "u.parentId <=> t.parentId"),
    (1, 2, "array_contains(u.assetIds, t.id)"),
    (1, 3, "u.sourceExternalId = t.externalId"),
    (3, 2, "u.externalId = t.targetExternalId"),
    (5, 0, "u.dataSetId = t.id AND u.startTime <= t.createdTime"),
    (2, 2, "u.name = t.name"),
    (4, 7, "u.externalId = t.externalId"),
];

fn generate_predicate(random: &mut Rng, templates: &[&str], depth: u32) -> String {
    let operator = if depth == 0 {
        None
    } else {
        random.choice(["AND", "AND", "OR", "AND NOT", ""]).filter(|operator| !operator.is_empty())
    };
    if let Some(operator) = operator {
        let [left, right] = [(); 2].map(|()| generate_predicate(random, templates, depth - 1));
        return format!("({left} {operator} ({right}))");
    }
    let comparison = random.choice(["=", "<", "<=", ">", ">="]).unwrap();
    random.choice(templates).unwrap().replace('?', comparison).replace('#', &random.u32(..130).to_string())
}

fn generate_statement(seed: u64) -> String {
    let random = &mut Rng::with_seed(seed);
    let generate_input = |random: &mut Rng, index: usize, max_depth: u32| {
        let ((table, _, templates), depth) = (TABLES[index], random.u32(..=max_depth));
        format!("(SELECT * FROM {table} WHERE {})", generate_predicate(random, templates, depth))
    };
    let qualify = |alias: &str, index: usize| {
        format!("{alias}.{}", TABLES[index].1.replace(", ", &format!(", {alias}.")))
    };
    match random.u32(..10) {
        0..6 => {
            let index = random.choice([0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7]).unwrap();
            format!("SELECT {0} FROM {1} t ORDER BY {0}", TABLES[index].1, generate_input(random, index, 2))
        }
        6..8 => {
            let input = generate_input(random, 0, 1);
            let column = random.choice(["startTime", "endTime", "lastUpdatedTime"]).unwrap();
            let order = random.choice(["", "DESC", "NULLS LAST", "DESC NULLS FIRST"]).unwrap();
            format!("SELECT id FROM {input} t ORDER BY {column} {order}, id LIMIT {}", random.u32(1..60))
        }
        _ => {
            let (left, right, condition) = random.choice(JOINS).unwrap();
            let (input, kind) = (generate_input(random, left, 0), random.choice(["", "LEFT"]).unwrap());
            let keys = format!("{}, {}", qualify("t", left), qualify("u", right));
            format!(
                "SELECT {keys} FROM {input} t {kind} JOIN {} u ON {condition} ORDER BY {keys}",
                TABLES[right].0
            )
        }
    }
}

async fn compare_results(settings: &str, seeds: std::ops::Range<u64>) {
    let (pushed, plain) = (create_fixture(settings), create_fixture(""));
    // The reference reads each table once.
    plain.run_sql("SET pushdown = off; SET max_staleness = '1h'").await;
    let (statement_count, mut nonempty_count) = (seeds.end - seeds.start, 0);
    for sql in seeds.map(generate_statement) {
        let expected = plain.query_rows(&sql).await;
        assert!(pushed.query_rows(&sql).await == expected, "{sql}");
        nonempty_count += u64::from(!expected.is_empty());
    }
    assert!(nonempty_count > statement_count / 2, "only {nonempty_count} statements had any rows to compare");
}

#[tokio::test]
async fn pushdown_preserves_results_with_default_behaviour() {
    compare_results("", 0..80).await;
}

#[tokio::test]
async fn pushdown_preserves_results_with_opposite_behaviour() {
    compare_results("behaviour=opposite", 120..200).await;
}

#[tokio::test]
async fn faults_change_no_result() {
    // These faults are either retried without a limit on attempts, or are not errors.
    let faults = "faults=0.2 fault_kinds=429+short+empty retry_after_s=0 page_cap=150";
    compare_results(faults, 240..255).await;
    compare_results(&format!("{faults} behaviour=opposite"), 255..270).await;
}

#[tokio::test]
async fn broken_connections_are_retried_without_losing_or_repeating_rows() {
    let cdf = create_fixture("");
    for (skip_count, fault) in
        [(0, Fault::Status(503)), (2, Fault::Cut), (4, Fault::Drop), (6, Fault::Status(408))]
    {
        cdf.simulator
            .inject_fault(ScriptedFault::new(RequestKind::Classic, fault).after_requests(skip_count));
    }
    assert_eq!(cdf.query_rows("SELECT count(*), sum(id) FROM _cdf.events").await, ["2400 2881200"]);
    assert_eq!(cdf.simulator.get_counters().faults, 4);
}
