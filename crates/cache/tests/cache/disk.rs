//! Copies on disk: permissions, damage, compaction, and processes that are killed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cdfsql_cache::Cache;
use cdfsql_cdf::InstanceSource;
use cdfsql_sim::Write;
use itertools::Itertools;
use serde_json::json;

use crate::fixture::*;

/// The child aborts after this time, which ends every wait of its parent.
const CHILD_TIMEOUT: Duration = Duration::from_secs(300);
/// A check and a compaction create, rename or delete a file about this many times.
const MAX_COMPACTION_FILE_CHANGES: usize = 8;

#[tokio::test]
async fn damaged_or_missing_file_causes_a_rebuild() {
    let fixture = Fixture::new(50, "");
    let (reader, source) = (&fixture.reader, load_source(&fixture.reader, "Pump").await);
    fixture.open_cache(0).cache_table(reader, &source, "pump".into()).await.unwrap();
    // The manifest, the base and the delta's two files.
    for (step, file_index) in (0..8).zip((0..4).cycle()) {
        fixture.set_flows(0..5, step);
        fixture.open_cache(0).refresh_table(reader, &source).await.unwrap();
        let mut files = fixture.list_copy_files();
        files.retain(|path| !path.ends_with("table"));
        files.sort_by_key(|path| path.metadata().unwrap().len());
        assert_eq!(files.len(), 4);
        let path = &files[file_index];
        assert!(!cdfsql_common::owner_only::is_accessible_to_others(&path.metadata().unwrap()));
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        if step < 4 { fs::write(path, bytes) } else { fs::remove_file(path) }.unwrap();
        fixture.simulator.reset_history();
        assert_copy_is_current(&fixture.open_cache(0), reader, &source).await;
        assert_eq!(fixture.simulator.get_counters().rows, 100, "{path:?}");
    }
}

/// Writes 4,500 instances outside the view, which enter the delta's ids, and sets the flow of pump `index`.
fn write_bulk(fixture: &Fixture, index: usize) {
    let ids = (0..4500).map(|i| json!({"space": "other", "externalId": format!("{index}-{i}")}));
    fixture.simulator.write_instances(Write::upsert_rows("", ids)).unwrap();
    fixture.set_flows(index..index + 1, -1);
}

#[tokio::test]
async fn refresh_merges_a_large_delta_before_it_returns() {
    let fixture = Fixture::new(10, "");
    let (cache, reader) = (fixture.open_cache(0), &fixture.reader);
    let source = load_source(reader, "Pump").await;
    cache.cache_table(reader, &source, "pump".into()).await.unwrap();
    for index in 0..5 {
        write_bulk(&fixture, index);
        cache.refresh_table(reader, &source).await.unwrap();
        assert_eq!(fixture.list_copy_files().len(), if index < 4 { 5 } else { 3 });
    }
    assert_eq!(fixture.simulator.get_counters().rows, 15);
    assert_copy_is_current(&fixture.open_cache(0), reader, &source).await;
    assert_eq!(cache.reload_table(reader, &source).await.unwrap(), 0);
}

fn sum_file_bytes(fixture: &Fixture) -> u64 {
    fixture.list_copy_files().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

/// Returns the files of a copy whose next refresh exceeds the limit of the delta.
async fn prepare_compaction(fixture: &Fixture, cache: &Cache, source: &InstanceSource) -> Vec<PathBuf> {
    cache.cache_table(&fixture.reader, source, "pump".into()).await.unwrap();
    for index in 0..4 {
        write_bulk(fixture, index);
        cache.refresh_table(&fixture.reader, source).await.unwrap();
    }
    write_bulk(fixture, 4);
    fixture.list_copy_files()
}

#[tokio::test]
async fn statements_continue_during_a_background_compaction() {
    let fixture = Fixture::new(10, "");
    let (cache, reader) = (fixture.open_cache(MEMORY_BYTES), &fixture.reader);
    let source = load_source(reader, "Pump").await;
    prepare_compaction(&fixture, &cache, &source).await;
    let uncompacted_bytes = sum_file_bytes(&fixture);
    let read_until_compacted = async {
        for flow in 0.. {
            fixture.set_flows(flow % 10..flow % 10 + 1, flow as i64);
            assert_copy_is_current(&cache, reader, &source).await;
            if sum_file_bytes(&fixture) < uncompacted_bytes / 4 {
                break;
            }
        }
    };
    tokio::time::timeout(CHILD_TIMEOUT, read_until_compacted).await.unwrap();
    assert_copy_is_current(&cache, reader, &source).await;
    assert_copy_is_current(&fixture.open_cache(0), reader, &source).await;
}

/// Prints a line, and then repeats `CHILD_OPERATION` on the copy.
#[tokio::test]
#[ignore = "the child process of the tests that kill one"]
async fn run_until_killed() {
    let variables = ["CHILD_CONFIG", "CHILD_DIRECTORY", "CHILD_OPERATION"].map(std::env::var);
    let [Ok(config), Ok(directory), Ok(operation)] = variables else { return };
    std::thread::spawn(|| {
        std::thread::sleep(CHILD_TIMEOUT);
        std::process::abort();
    });
    let (cache, client) = (Cache::new(directory.into(), MEMORY_BYTES), create_client(&config));
    let reader = create_reader(&client, Duration::ZERO);
    let source = load_source(&reader, "Pump").await;
    eprintln!("started");
    loop {
        match operation.as_str() {
            "load" => {
                cache.cache_table(&reader, &source, "pump".into()).await.unwrap();
                cache.reload_table(&reader, &source).await.unwrap();
            }
            _ => assert!(read_cached(&cache, &reader, &source).await.1),
        }
    }
}

fn spawn_child(fixture: &Fixture, operation: &str) -> Child {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["disk::run_until_killed", "--exact", "--ignored", "--nocapture"])
        .env("CHILD_CONFIG", fixture.simulator.format_config_toml())
        .env("CHILD_DIRECTORY", fixture.home_directory.path().join("cache"))
        .env("CHILD_OPERATION", operation)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    child
}

/// Sends SIGKILL, and asserts that a new process then reads the rows of CDF.
async fn kill_and_verify(fixture: &Fixture, children: impl IntoIterator<Item = Child>) {
    for mut child in children {
        assert_eq!(child.try_wait().unwrap(), None, "the child failed");
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let (reader, source) = (&fixture.reader, load_source(&fixture.reader, "Pump").await);
    let rows = read_cached(&fixture.open_cache(0), reader, &source).await.0;
    assert_eq!(rows, read_uncached(reader, &source).await);
}

/// The delays only vary the point at which the children are killed.
#[tokio::test]
async fn processes_killed_during_a_load_or_a_refresh_leave_a_correct_copy() {
    let fixture = Fixture::new(50, "");
    for iteration in 0..10 {
        let children = [(); 2].map(|()| spawn_child(&fixture, "load"));
        for index in 0..iteration * 2 {
            fixture.set_flows(index..index + 1, iteration as i64);
            std::thread::sleep(Duration::from_millis(7));
        }
        kill_and_verify(&fixture, children).await;
    }
}

/// Each iteration restores the files, and kills the child after one more observed change to their list.
#[tokio::test]
async fn process_killed_during_a_compaction_leaves_a_correct_copy() {
    let fixture = Fixture::new(10, "");
    let source = load_source(&fixture.reader, "Pump").await;
    let cache = fixture.open_cache(0);
    prepare_compaction(&fixture, &cache, &source).await;
    // This process does not compact in the background, so it leaves that to the child.
    assert_copy_is_current(&cache, &fixture.reader, &source).await;
    let uncompacted_bytes = sum_file_bytes(&fixture);
    let files =
        fixture.list_copy_files().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect_vec();
    for change_count in 1..=MAX_COMPACTION_FILE_CHANGES {
        fixture.list_copy_files().into_iter().for_each(|path| fs::remove_file(path).unwrap());
        files.iter().for_each(|(contents, path)| fs::write(path, contents).unwrap());
        let mut child = spawn_child(&fixture, "read");
        let is_running =
            |_: &()| sum_file_bytes(&fixture) >= uncompacted_bytes / 4 && child.try_wait().unwrap().is_none();
        let listings = std::iter::repeat_with(|| std::thread::sleep(Duration::from_micros(200)));
        listings.take_while(is_running).map(|()| fixture.list_copy_files()).dedup().nth(change_count);
        kill_and_verify(&fixture, [child]).await;
    }
}
