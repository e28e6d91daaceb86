//! Reads of RAW tables, search and units.

use std::sync::Arc;

use cdfsql_cdf::{ErrorKind, InstanceSearch, RawField, RawRead, RawTableId, Result};
use cdfsql_sim::{Instances, Project};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};

use crate::simulator_fixture::{BEHAVIOURS, SimulatorFixture, build_plant_project};
use crate::support::to_json_rows;

fn build_project(row_count: usize) -> Project {
    let build_row =
        |n: usize| (format!("k{n}"), if n.is_multiple_of(3) { json!({}) } else { json!({"n": n}) });
    Project::new().with_raw_rows("a b", "t/1", (0..row_count).map(build_row))
}

async fn build_read(cdf: &SimulatorFixture) -> RawRead {
    let table = RawTableId { database: "a b".into(), table: "t/1".into() };
    let schema = cdf.create_reader().infer_raw_schema(&table, Some(10)).await.unwrap();
    RawRead::new(table, Arc::new(schema), vec![RawField::Column("n".into())])
}

async fn try_read_rows(cdf: &SimulatorFixture, read: RawRead) -> Result<Vec<Json>> {
    let batches: Vec<_> = cdf.create_reader().read_raw_rows(read).try_collect().await?;
    Ok(batches.iter().flat_map(to_json_rows).collect())
}

#[tokio::test]
async fn every_scan_returns_each_row_once_despite_faults() {
    let project = build_project(900);
    let expected: Vec<_> = (0..900_u64).filter(|n| n % 3 > 0).collect();
    let faults = "page_cap=40 faults=0.15 fault_kinds=429+408+5xx+drop+cut+short+empty retry_after_s=0";
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&project, &format!("{behaviour} {faults}"));
        let read = build_read(&cdf).await;
        for (is_large, limit_hint) in [(false, None), (true, None), (true, Some(7))] {
            let rows = try_read_rows(&cdf, RawRead { is_large, limit_hint, ..read.clone() }).await.unwrap();
            let mut numbers: Vec<_> = rows.iter().filter_map(|row| row[0].as_u64()).collect();
            numbers.sort_unstable();
            assert_eq!((rows.len(), &numbers), (900, &expected), "{behaviour} {is_large} {limit_hint:?}");
        }
    }
}

#[tokio::test]
async fn page_size_shrinks_after_a_timeout() {
    let cdf = SimulatorFixture::start(&build_project(900), "time_out_above=200");
    assert_eq!(try_read_rows(&cdf, build_read(&cdf).await).await.unwrap().len(), 900);
}

#[tokio::test]
async fn lookup_encodes_any_key_and_reports_a_missing_table() {
    let keys = ["a/b", "a b+c", "50%", "?x=1#y", "{}", "æ\t\\", ".."];
    let project =
        build_project(2).with_raw_rows("a b", "t/1", keys.map(|key| (key.to_owned(), json!({"n": 7}))));
    for behaviour in BEHAVIOURS {
        let cdf = SimulatorFixture::start(&project, behaviour);
        let read = RawRead { fields: vec![RawField::Key], ..build_read(&cdf).await };
        let look_up =
            |key: &str| try_read_rows(&cdf, RawRead { keys: Some(vec![key.into()]), ..read.clone() });
        for key in keys {
            assert!(look_up(key).await.unwrap().contains(&json!([key])), "{key}");
        }
        assert_eq!(look_up("absent").await.unwrap(), Vec::<Json>::new());
        cdf.simulator.update_project(|project| project.without_raw_table("a b", "t/1")).unwrap();
        let error = look_up("a/b").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_eq!(error.to_string(), "the RAW table a b.t/1 does not exist");
    }
}

#[tokio::test]
async fn search_ranks_matches_and_finds_global_instances() {
    let sites = ["north pump house", "Pumping station", "north pump", "south"];
    let pumps =
        Instances::new_nodes("Pump", 4).with_external_id(|n| n.to_string()).with_values("site", sites, |n| n);
    let cdf = SimulatorFixture::start(&build_plant_project(pumps), "");
    let source = cdf.load_pump_view().await;
    let search = InstanceSearch {
        source,
        words: "Pump north".into(),
        properties: Vec::new(),
        requires_all_words: false,
        limit: 9,
    };
    let list_ids = async |search: InstanceSearch| {
        let ids = cdf.create_reader().search_instances(&search).await.unwrap();
        ids.into_iter().map(|id| id.external_id).collect::<Vec<_>>()
    };
    assert_eq!(list_ids(search.clone()).await, ["2", "0", "1"]);
    assert_eq!(list_ids(InstanceSearch { requires_all_words: true, ..search.clone() }).await, ["2", "0"]);
    let source = cdf.load_view("cdf_cdm", "CogniteUnit").await;
    assert_eq!(
        list_ids(InstanceSearch { source, words: "kelvin".into(), ..search }).await,
        ["temperature:k"]
    );
}

#[test]
fn shared_quantity_settles_an_ambiguous_alias() {
    let build_unit = |id: &str, alias: &str, multiplier: f64| {
        let conversion = json!({"multiplier": multiplier, "offset": 0});
        json!({"externalId": id, "aliasNames": [alias], "quantity": id.split(':').next(), "conversion": conversion})
    };
    let units = [
        build_unit("length:m", "m", 1.0),
        build_unit("length:ft", "ft", 0.3048),
        build_unit("time:min", "m", 60.0),
    ];
    let catalog: cdfsql_cdf::UnitCatalog = serde_json::from_value(json!({"items": units})).unwrap();
    assert_eq!(catalog.convert_value(1.0, "m", "ft", None).unwrap(), 3.28083989501);
    assert_eq!(catalog.find_unit_id("m", None), None);
    assert_eq!(catalog.find_unit_id("m", Some("Time")), Some("time:min"));
    assert!(
        catalog.convert_value(1.0, "m", "m", None).unwrap_err().to_string().ends_with("several quantities")
    );
}
