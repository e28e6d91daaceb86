use std::fs;
use std::path::Path;
use std::sync::Arc;

use cdfsql_store::{IfExists, Store};

use crate::{add_secret, add_user, commit_change, expect_change_error, new_store};

#[test]
fn reading_creates_nothing() {
    let (_directory, store) = new_store();
    assert_eq!(store.read_snapshot().unwrap().iter_users().count(), 0);
    assert!(!store.home_directory().exists());
}

#[cfg(unix)]
#[test]
fn everything_is_owner_only() {
    use std::os::unix::fs::PermissionsExt;
    let (_directory, store) = new_store();
    commit_change(&store, |tx| add_secret(tx, "plant", "token", "x"));
    // The journal exists only while a change is under way.
    let unfinished = rusqlite::Connection::open(store.home_directory().join("store.db")).unwrap();
    unfinished.execute_batch("BEGIN; DELETE FROM entries").unwrap();

    let mode = |name| fs::metadata(store.home_directory().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "store.db", "store.db-journal", "master.key"].map(mode), [0o700, 0o600, 0o600, 0o600]);
    assert_eq!(fs::read_dir(store.home_directory()).unwrap().count(), 3);
}

#[test]
fn a_snapshot_is_read_again_only_after_a_change() {
    let (_directory, store) = new_store();
    let other = Store::with_master_key(store.home_directory(), None).unwrap();
    add_user(&other, "first");
    let before = store.read_snapshot().unwrap();
    commit_change(&other, |tx| tx.create_user("first", None, IfExists::Skip));
    assert!(Arc::ptr_eq(&before, &store.read_snapshot().unwrap()));

    add_user(&other, "second");
    assert_eq!((before.iter_users().count(), store.read_snapshot().unwrap().iter_users().count()), (1, 2));
}

fn assert_reported_and_untouched(expected: &str, corrupt: impl FnOnce(&Path)) {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    let path = store.home_directory().join("store.db");
    corrupt(&path);
    let corrupted_bytes = fs::read(&path).unwrap();

    let on_opening = Store::with_master_key(store.home_directory(), None).err().unwrap().to_string();
    let on_writing = expect_change_error(&store, |tx| tx.create_user("writer", None, IfExists::Fail));
    assert!(on_opening.contains(expected) && on_writing.contains(expected), "{on_opening}; {on_writing}");
    assert_eq!(fs::read(&path).unwrap(), corrupted_bytes);
}

fn execute_sql(statement: &str) -> impl FnOnce(&Path) {
    move |path| rusqlite::Connection::open(path).unwrap().execute_batch(statement).unwrap()
}

#[test]
fn a_newer_store_is_reported_and_left_untouched() {
    assert_reported_and_untouched("has format 3", execute_sql("PRAGMA user_version = 3"));
}

#[test]
fn a_damaged_store_is_reported_and_left_untouched() {
    for statement in ["PRAGMA application_id = 0", "DROP TABLE entries", "INSERT INTO entries VALUES ('{')"] {
        assert_reported_and_untouched("is damaged", execute_sql(statement));
    }
    let corruptions: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(1500),
        |bytes| bytes.fill(b'x'),
        |bytes| {
            let name = bytes.windows(6).position(|window| window == b"reader").unwrap();
            bytes[name] = b'l';
        },
    ];
    for corrupt in corruptions {
        assert_reported_and_untouched("is damaged", |path| {
            let mut bytes = fs::read(path).unwrap();
            corrupt(&mut bytes);
            fs::write(path, bytes).unwrap();
        });
    }
}
