//! The RAW tables of the demo and of the benchmark.

use serde_json::json;

use super::{generate_float, hash_index};
use crate::Project;

/// The maintenance system's export of the wind farm. It differs from the data model in ways that an audit finds:
/// `turbine-7` is missing, `turbine-24` is extra, and the capacity of `turbine-11` is different.
pub(super) fn add_maintenance_export(project: Project) -> Project {
    let turbines = (0..=24).filter(|number| *number != 7).map(|number: usize| {
        let capacity_kw = if number % 3 == 2 && number != 11 { 11_000 } else { 8_000 };
        let columns = json!({
            "name": format!("Turbine {}", number + 1),
            "capacity_kw": capacity_kw,
            "commissioned": format!("2021-{:02}-15", 1 + number % 12),
            "location": {"row": (["A", "B", "C"][number % 3]), "depth_m": generate_float(18.0, 42.0, number, 1)},
        });
        (format!("turbine-{number}"), columns)
    });
    let work_orders = (0..240).map(|number: usize| {
        let task = ["Oil change", "Blade inspection", "Bolt tightening"][hash_index(number, 2) % 3];
        let mut columns = json!({
            "turbine": format!("turbine-{}", hash_index(number, 3) % 24),
            "task": task,
            "hours": generate_float(1.0, 12.0, number, 4),
            "closed": number < 225,
        });
        if number.is_multiple_of(40) {
            columns["remark"] = json!("Postponed by the weather");
        }
        (format!("WO-{}", 1000 + number), columns)
    });
    project.with_raw_rows("maintenance", "turbines", turbines).with_raw_rows(
        "maintenance",
        "work_orders",
        work_orders,
    )
}

/// Adds `staging.readings`, with ten columns, unless `row_count` is 0.
pub(super) fn add_benchmark_table(project: Project, row_count: usize) -> Project {
    if row_count == 0 {
        return project;
    }
    let rows = (0..row_count).map(|number| {
        let columns = json!({
            "tag": format!("21-PT-{:04}", hash_index(number, 1) % 10_000),
            "description": format!("Pressure reading {number} at the inlet manifold"),
            "site": format!("site_{}", number % 4),
            "status": (["active", "standby", "stopped"][hash_index(number, 2) % 3]),
            "read_at": format!("2025-{:02}-{:02}T08:00:00Z", 1 + number % 12, 1 + number % 28),
            "serial": number,
            "cycles": hash_index(number, 3) % 100_000,
            "pressure": generate_float(0.0, 300.0, number, 4),
            "temperature": generate_float(-20.0, 90.0, number, 5),
            "critical": number.is_multiple_of(7),
        });
        (format!("reading-{number}"), columns)
    });
    project.with_raw_rows("staging", "readings", rows)
}
