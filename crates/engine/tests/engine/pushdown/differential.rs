//! Random statements give the same rows with pushdown on and off, however CDF behaves where it is not documented.

use cdfsql_sim::{Behaviour, Options};

use super::{boundary_values, query_generator};
use crate::support::{Fixture, read_env_number};

/// Compares every second statement, starting at `first`.
async fn compare_results(behaviour: Behaviour, first: u64) {
    let pushed = Fixture::new(boundary_values::build_project(), Options { behaviour, ..Options::default() });
    let plain = Fixture::new(boundary_values::build_project(), Options::default());
    plain.run_sql("SET pushdown = off").await;
    let (start, count) = (read_env_number("CDFSQL_FIRST_SEED", 0), read_env_number("CDFSQL_STATEMENTS", 600));
    let (mut differences, mut with_rows, mut failed) = (0, 0, 0);
    for seed in (start + first..start + count).step_by(2) {
        let statement = query_generator::generate_statement(seed);
        // Under a switch that makes the change feed time out, only the second value reaches the index.
        pushed.session.set_setting("max_staleness", if seed % 8 < 2 { "0" } else { "15m" }).unwrap();
        let mut results = Vec::new();
        for cdf in [&pushed, &plain] {
            cdf.simulator.reset_history();
            cdf.session.set_setting("timezone", statement.time_zone).unwrap();
            let mut result = cdf.try_query_rows(&statement.sql).await.map_err(|error| error.to_string());
            result.iter_mut().filter(|_| !statement.ordered).for_each(|rows| rows.sort());
            results.push(result);
        }
        with_rows += u64::from(results[1].as_ref().is_ok_and(|rows| !rows.is_empty()));
        failed += u64::from(results[1].is_err());
        if results[0] != results[1] || results[1].is_err() {
            differences += u64::from(results[0] != results[1]);
            let show = |result| format!("{result:?}").chars().take(400).collect::<String>();
            eprintln!(
                "seed {seed} in {}: {}\n  on:  {}\n  off: {}",
                statement.time_zone,
                statement.sql,
                show(&results[0]),
                show(&results[1])
            );
        }
    }
    assert_eq!((differences, failed), (0, 0), "(statements whose answers differ, statements that failed)");
    assert!(with_rows > count / 4, "only {with_rows} statements had any rows to compare");
}

#[tokio::test]
async fn pushdown_preserves_results_with_default_behaviour() {
    compare_results(Behaviour::default(), 0).await;
}

#[tokio::test]
async fn pushdown_preserves_results_with_opposite_behaviour() {
    compare_results(Behaviour::with_opposite_defaults(), 1).await;
}
