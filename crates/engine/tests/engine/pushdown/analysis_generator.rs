//! Random statements with the three time series functions, gap filling and ASOF JOIN.

use fastrand::Rng;

use super::boundary_values::SERIES;

/// Ascending times around a clock change in Oslo.
const TIMES: [&str; 7] = [
    "TIMESTAMP '2024-03-27 00:00:00'",
    "TIMESTAMP '2024-03-30 22:59:59.999Z'",
    "TIMESTAMP '2024-03-31 00:00:00Z'",
    "TIMESTAMP '2024-03-31 01:00:00Z'",
    "TIMESTAMP '2024-03-31 01:00:00.0005Z'",
    "TIMESTAMP '2024-04-01 12:34:56.789'",
    "TIMESTAMP '2024-04-09 00:00:00'",
];

pub fn generate_analysis_query(rng: &mut Rng) -> String {
    let start_index = rng.usize(..TIMES.len() - 1);
    let (start, end) = (TIMES[start_index], TIMES[rng.usize(start_index + 1..TIMES.len())]);
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (id, other_id) = (pick(&SERIES), pick(&SERIES));
    let width = pick(&["'1 hour'", "'5 hours'", "'1 day'", "INTERVAL 2 DAYS", "INTERVAL 90 MINUTES"]);
    let status = pick(&["", "", ", include_bad => true"]);
    let resample_options = pick(&["", ", 'step'", ", 'linear', '3h'", ", max_gap => INTERVAL 1 HOUR"]);
    let summary_columns = pick(&["f.*", "f.start_time, f.start_value, f.end_value"]);
    let (kind, direction) = (pick(&["", "LEFT"]), pick(&[">=", ">", "<=", "<"]));
    let fill = pick(&["locf(avg(value))", "interpolate(max(value)), count(*)", "locf(max(string_value))"]);
    let call = |id: &str| match start_index % 3 {
        0 => format!("time_series_resample({id}, {start}, {end}, {width}{resample_options}{status})"),
        1 => format!("time_series_states({id}, {start}, {end}{status})"),
        _ => format!("time_series_summary({id}, {start}, {end}, {width}{status})"),
    };
    match rng.u32(..6) {
        0 => format!("SELECT * FROM {}", call(&format!("'{id}'"))),
        1 => format!(
            "SELECT o.instance_id, f.* FROM Other o {kind} JOIN LATERAL {} f ON true",
            call("o.series_instance_id")
        ),
        2 => format!(
            "SELECT o.instance_id, {summary_columns} FROM Other o {kind} JOIN LATERAL \
             time_series_summary(o.series_instance_id, o.since, o.since + INTERVAL 2 DAYS, {width}) f ON true \
             WHERE o.since < TIMESTAMP '2100-01-01'"
        ),
        3 => format!(
            "SELECT o.instance_id, d.timestamp, d.value FROM Other o ASOF {kind} JOIN time_series_datapoints d \
             ON d.instance_id = o.series_instance_id AND o.since {direction} d.timestamp"
        ),
        shape => {
            let key = if shape == 4 { "instance_id" } else { "'all'" };
            format!(
                "SELECT {key}, time_bucket_gapfill({width}, timestamp), {fill} FROM time_series_datapoints \
                 WHERE instance_id IN ('{id}', '{other_id}') AND timestamp >= {start} AND timestamp < {end} GROUP BY 1, 2"
            )
        }
    }
}
