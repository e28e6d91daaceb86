use cdfsql_store::Privilege::{Execute, Select, Usage};
use cdfsql_store::{
    Catalog, CatalogId, Definition, DefinitionKind, IfExists, Owner, Schema, Securable, Verifier,
};

use crate::{
    add_secret, add_user, build_catalog_id, build_view, commit_change, expect_change_error, new_store,
};

#[test]
fn names_ignore_case_and_replacing_keeps_grants() {
    let (_directory, store) = new_store();
    let schema = build_catalog_id().to_schema_id("plant_1");
    let first = build_view(&schema, "Big", Owner::Administrator);
    let second = Definition { sql: "SELECT 2".into(), ..build_view(&schema, "BIG", Owner::Administrator) };
    let stored =
        || store.read_snapshot().unwrap().get_definition(DefinitionKind::View, &schema, "big").cloned();
    add_user(&store, "reader");
    commit_change(&store, |tx| tx.create_definition(first.clone(), IfExists::Fail));
    commit_change(&store, |tx| tx.grant_privilege(Select, &second.to_securable(), "reader"));

    let message = expect_change_error(&store, |tx| tx.create_definition(second.clone(), IfExists::Fail));
    assert_eq!(message, "view BIG already exists");
    assert!(!commit_change(&store, |tx| tx.create_definition(second.clone(), IfExists::Skip)));
    assert_eq!(stored(), Some(first));
    assert!(commit_change(&store, |tx| tx.create_definition(second.clone(), IfExists::Replace)));
    assert_eq!(stored().as_ref(), Some(&second));
    assert_eq!(store.read_snapshot().unwrap().iter_grants().count(), 1);

    commit_change(&store, |tx| tx.drop_securable(&second.to_securable()));
    assert_eq!((stored(), store.read_snapshot().unwrap().iter_grants().count()), (None, 0));
}

#[test]
fn failed_transaction_is_rolled_back() {
    let (_directory, store) = new_store();
    let message = expect_change_error(&store, |tx| {
        tx.create_user("reader", None, IfExists::Fail)?;
        tx.grant_privilege(Usage, &Securable::Catalog(build_catalog_id()), "nobody")
    });
    assert_eq!(message, "user or group nobody does not exist");
    assert_eq!(store.read_snapshot().unwrap().iter_users().count(), 0);
}

#[test]
fn invalid_names_and_grants_are_rejected() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    let schema = build_catalog_id().to_schema_id("plant_1");
    assert_eq!(
        expect_change_error(&store, |tx| tx.create_group("READER", IfExists::Skip)),
        "user READER already exists"
    );
    for name in ["", " padded", "two\nlines", &"n".repeat(256)] {
        assert!(
            expect_change_error(&store, |tx| tx.create_user(name, None, IfExists::Fail))
                .contains("user cannot")
        );
    }
    let absent = Securable::Function(schema.clone(), "f".into());
    assert_eq!(
        expect_change_error(&store, |tx| tx.grant_privilege(Execute, &absent, "reader")),
        "function plant_1.f does not exist"
    );
    assert_eq!(
        expect_change_error(&store, |tx| tx.grant_privilege(
            Execute,
            &Securable::Table(schema, "Pump".into()),
            "reader"
        )),
        "EXECUTE does not apply to a table, which takes SELECT"
    );
}

#[test]
fn recreated_user_inherits_no_grants_or_memberships() {
    let (_directory, store) = new_store();
    let owned_view =
        build_view(&build_catalog_id().to_schema_id("plant_1"), "own", Owner::Principal("reader".into()));
    add_user(&store, "reader");
    commit_change(&store, |tx| {
        tx.create_group("analysts", IfExists::Fail)?;
        tx.add_member("analysts", "reader")?;
        tx.grant_privilege(Usage, &Securable::Catalog(build_catalog_id()), "reader")?;
        tx.create_definition(owned_view.clone(), IfExists::Fail)
    });
    assert_eq!(
        expect_change_error(&store, |tx| tx.drop_user("reader")),
        "reader still owns view plant_1.own"
    );

    commit_change(&store, |tx| {
        tx.set_owner(&owned_view.to_securable(), &Owner::Administrator).and(tx.drop_user("reader"))
    });
    add_user(&store, "reader");
    let snapshot = store.read_snapshot().unwrap();
    assert_eq!((snapshot.iter_grants().count(), snapshot.list_identities("reader").len()), (0, 1));
}

#[test]
fn drop_catalog_cascade_removes_only_its_contents_on_every_project() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    commit_change(&store, |tx| {
        add_secret(tx, "login", "token", "x")?;
        let owner = Owner::Administrator;
        let plant = Catalog { name: "plant".into(), secret_scope: "login".into(), owner, comment: None };
        tx.create_catalog(plant, IfExists::Fail)?;
        for id in [
            CatalogId::for_stored_catalog("test", "plant"),
            CatalogId::for_stored_catalog("production", "plant"),
            build_catalog_id(),
        ] {
            let schema =
                Schema { id: id.to_schema_id("reports"), owner: Owner::Administrator, comment: None };
            tx.create_schema(schema.clone(), IfExists::Fail)?;
            tx.create_definition(build_view(&schema.id, "v", Owner::Administrator), IfExists::Fail)?;
            tx.grant_privilege(Usage, &Securable::Catalog(id), "reader")?;
        }
        Ok(())
    });
    let plant = Securable::Catalog(CatalogId::for_stored_catalog("", "PLANT"));
    assert_eq!(
        expect_change_error(&store, |tx| tx.drop_securable(&plant)),
        "catalog PLANT is not empty: it contains schema reports"
    );

    commit_change(&store, |tx| tx.drop_cascade(&plant));
    let snapshot = store.read_snapshot().unwrap();
    assert_eq!((snapshot.iter_catalogs().count(), snapshot.iter_grants().count()), (0, 1));
    assert_eq!(
        snapshot.iter_definitions().map(|view| &view.schema.catalog).collect::<Vec<_>>(),
        [&build_catalog_id()]
    );
    assert!(snapshot.get_schema(&build_catalog_id(), "REPORTS").is_some());
}

/// The example exchange of RFC 7677.
#[test]
fn a_stored_verifier_checks_a_scram_proof() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use ring::{digest, hmac};
    let decode = |text| BASE64_STANDARD.decode(text).unwrap();
    let (salt, nonce) = ("W22ZaJ0SNY7soEsUEjb6gQ==", "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let message = format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s={salt},i=4096,c=biws,r={nonce}");
    let proof = decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
    let (_directory, store) = new_store();
    let signature_with = |password| {
        let verifier = Verifier::with_salt(password, &decode(salt));
        commit_change(&store, |tx| tx.create_user("user", Some(verifier), IfExists::Replace));
        let snapshot = store.read_snapshot().unwrap();
        let stored = snapshot.get_verifier("user").unwrap();
        let sign = |key| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_bytes());
        let client_key: Vec<u8> =
            proof.iter().zip(sign(stored.stored_key()).as_ref()).map(|(a, b)| a ^ b).collect();
        let is_valid = digest::digest(&digest::SHA256, &client_key).as_ref() == stored.stored_key();
        is_valid.then(|| sign(stored.server_key()).as_ref().to_vec())
    };
    assert_eq!(signature_with("pencil"), Some(decode("6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=")));
    assert_eq!(signature_with("Pencil"), None);
    assert!(Verifier::from_password("").is_err());
}
