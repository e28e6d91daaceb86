use std::fs;

use cdfsql_store::{Error, Securable, Store};
use secrecy::ExposeSecret;

use crate::{add_secret, commit_change, expect_change_error, new_store};

fn read_token(store: &Store, scope: &str) -> Result<String, Error> {
    Ok(store.read_snapshot()?.decrypt_secrets(scope)?["token"].expose_secret().to_owned())
}

fn open_with_key(store: &Store, key: &str) -> Store {
    Store::with_master_key(store.home_directory(), Some(key.into())).unwrap()
}

#[test]
fn values_are_encrypted_and_the_key_file_can_move_to_the_variable() {
    let (_directory, store) = new_store();
    commit_change(&store, |tx| add_secret(tx, "Plant", "TOKEN", "plain-as-day"));
    assert_eq!(read_token(&store, "plant").unwrap(), "plain-as-day");
    let file = fs::read(store.home_directory().join("store.db")).unwrap();
    assert!(!String::from_utf8_lossy(&file).contains("plain-as-day"));

    let key_file = store.home_directory().join("master.key");
    let key = fs::read_to_string(&key_file).unwrap();
    fs::remove_file(&key_file).unwrap();
    assert_eq!(read_token(&open_with_key(&store, key.trim()), "plant").unwrap(), "plain-as-day");
    assert!(
        expect_change_error(&store, |tx| add_secret(tx, "other", "token", "x"))
            .contains("there is no master key")
    );
    assert!(!key_file.exists());
}

#[test]
fn a_wrong_key_reads_and_writes_no_secret() {
    let (_directory, store) = new_store();
    let (right, wrong) = (open_with_key(&store, "right"), open_with_key(&store, "wrong"));
    commit_change(&right, |tx| add_secret(tx, "plant", "token", "first"));
    let file = || fs::read(store.home_directory().join("store.db")).unwrap();
    let before = file();

    assert!(matches!(read_token(&wrong, "plant"), Err(Error::MasterKey(_))));
    for scope in ["plant", "other"] {
        assert!(
            expect_change_error(&wrong, |tx| add_secret(tx, scope, "token", "x")).contains("cannot decrypt")
        );
    }
    assert_eq!(file(), before);

    // Recovery from a lost key: drop the scope and create it again.
    commit_change(&wrong, |tx| tx.drop_securable(&Securable::Scope("plant".into())));
    commit_change(&wrong, |tx| add_secret(tx, "plant", "token", "second"));
    assert_eq!(read_token(&wrong, "plant").unwrap(), "second");
}

#[test]
fn ciphertext_is_bound_to_its_scope_and_key() {
    for (from, to, scope) in [("\"plant\"", "\"other\"", "other"), ("\"token\"", "\"base_url\"", "plant")] {
        let (_directory, store) = new_store();
        commit_change(&store, |tx| add_secret(tx, "plant", "token", "x"));
        let file = rusqlite::Connection::open(store.home_directory().join("store.db")).unwrap();
        file.execute("UPDATE entries SET entry = replace(entry, ?, ?)", [from, to]).unwrap();
        let reopened = Store::with_master_key(store.home_directory(), None).unwrap();
        assert!(matches!(reopened.read_snapshot().unwrap().decrypt_secrets(scope), Err(Error::MasterKey(_))));
    }
}

#[cfg(unix)]
#[test]
fn key_file_readable_by_others_is_rejected() {
    use std::os::unix::fs::PermissionsExt;
    let (_directory, store) = new_store();
    commit_change(&store, |tx| add_secret(tx, "plant", "token", "x"));
    fs::set_permissions(store.home_directory().join("master.key"), fs::Permissions::from_mode(0o644))
        .unwrap();
    assert!(read_token(&store, "plant").unwrap_err().to_string().contains("chmod 600"));
}
