//! Writers in child processes: this test binary, run with only `run_writer` selected.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use cdfsql_store::{IfExists, Privilege, Securable, Store};

use crate::{build_catalog_id, commit_change, new_store};

/// A writer aborts after this time, which ends every wait of its parent and any orphaned writer.
const WRITER_TIMEOUT: Duration = Duration::from_secs(300);

#[test]
#[ignore = "the child process of the other tests here"]
fn run_writer() {
    let setting = |name| std::env::var(format!("WRITER_{name}"));
    let [Ok(home), Ok(prefix), Ok(count)] = ["HOME", "PREFIX", "COUNT"].map(setting) else { return };
    std::thread::spawn(|| {
        std::thread::sleep(WRITER_TIMEOUT);
        std::process::abort();
    });
    let store = Store::with_master_key(home, None).unwrap();
    for number in 0..count.parse::<usize>().unwrap() {
        let name = format!("{prefix}_{number}");
        commit_change(&store, |tx| {
            tx.create_user(&name, None, IfExists::Fail)?;
            tx.grant_privilege(Privilege::Usage, &Securable::Catalog(build_catalog_id()), &name)
        });
        eprintln!("stored {name}");
    }
}

/// The child, and the users that it has acknowledged.
fn start_writer(store: &Store, prefix: &str, count: usize) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["processes::run_writer", "--exact", "--ignored", "--nocapture"])
        .env("WRITER_HOME", store.home_directory())
        .envs([("WRITER_PREFIX", prefix), ("WRITER_COUNT", &count.to_string())])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap()).lines();
    (child, lines.filter_map(|line| line.unwrap().strip_prefix("stored ").map(String::from)))
}

fn assert_transactions_are_atomic(store: &Store, acknowledged: &[String]) {
    let snapshot = Store::with_master_key(store.home_directory(), None).unwrap().read_snapshot().unwrap();
    // A kill can truncate the last acknowledgement.
    let is_stored = |name: &String| snapshot.iter_users().any(|user| user.name.starts_with(name));
    assert!(acknowledged.iter().all(is_stored));
    assert_eq!(snapshot.iter_users().count(), snapshot.iter_grants().count());
}

#[test]
fn concurrent_writers_lose_no_commits() {
    let (_directory, store) = new_store();
    let mut acknowledged = Vec::new();
    for (mut child, names) in ["a", "b", "c"].map(|prefix| start_writer(&store, prefix, 25)) {
        acknowledged.extend(names);
        assert!(child.wait().unwrap().success());
    }
    assert_eq!((acknowledged.len(), store.read_snapshot().unwrap().iter_users().count()), (75, 75));
    assert_transactions_are_atomic(&store, &acknowledged);
}

#[test]
fn a_killed_writer_loses_nothing_that_it_acknowledged() {
    let (_directory, store) = new_store();
    let mut acknowledged = Vec::new();
    for iteration in 0..20 {
        let (mut child, mut names) = start_writer(&store, &format!("round{iteration}"), usize::MAX);
        acknowledged.push(names.next().unwrap());
        // Every other kill waits for a journal, so that it falls inside a commit.
        let journal = store.home_directory().join("store.db-journal");
        while iteration % 2 == 0 && !journal.exists() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        std::thread::sleep(Duration::from_micros(iteration * 50));
        child.kill().unwrap();
        child.wait().unwrap();
        acknowledged.extend(names);
        assert_transactions_are_atomic(&store, &acknowledged);
    }
}
