//! docs/settings.md is generated from `SHOW ALL`.

use cdfsql_sim::{Options, Project};

use crate::support::Fixture;

const REFERENCE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const TABLE_HEADER: &str = "| Setting | Default | Meaning |\n|---|---|---|\n";

#[tokio::test]
async fn settings_reference_matches_show_all() {
    let rows = Fixture::new(Project::new(), Options::default()).query_rows("SHOW ALL").await;
    let format_row = |row: &String| {
        let (name, rest) = row.split_once(' ').unwrap();
        let (default, description) = rest.split_once(' ').unwrap();
        format!("| `{name}` | {default} | {description} |\n")
    };
    let page = std::fs::read_to_string(REFERENCE_PATH).unwrap();
    let (introduction, table) = page.split_once(TABLE_HEADER).unwrap();
    let expected: String = rows.iter().map(format_row).collect();
    if std::env::var_os("UPDATE_SETTINGS_REFERENCE").is_some() {
        std::fs::write(REFERENCE_PATH, [introduction, TABLE_HEADER, &expected].concat()).unwrap();
    } else {
        assert_eq!(table, expected, "run this test with UPDATE_SETTINGS_REFERENCE=1");
    }
}
