use cdfsql_store::Privilege::{Create, Execute, Read, Select, Usage};
use cdfsql_store::{CatalogId, IfExists, ModelId, Owner, Privilege, Securable, Store};

use crate::{add_secret, add_user, build_catalog_id, build_view, commit_change, new_store};

fn build_pump_table(catalog: CatalogId) -> Securable {
    Securable::Table(catalog.to_schema_id("plant_1"), "Pump".into())
}

fn is_reader_allowed(store: &Store, privilege: Privilege, securable: &Securable) -> bool {
    store.read_snapshot().unwrap().find_missing_privilege("READER", privilege, securable, None).is_none()
}

#[test]
fn select_requires_usage_on_schema_and_catalog() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    let table = build_pump_table(build_catalog_id());
    let (schema, catalog) = (table.get_parent().unwrap(), Securable::Catalog(build_catalog_id()));
    let missing = || store.read_snapshot().unwrap().find_missing_privilege("reader", Select, &table, None);

    assert_eq!(missing(), Some((Usage, catalog.clone())));
    commit_change(&store, |tx| {
        tx.grant_privilege(Usage, &schema, "reader").and(tx.grant_privilege(Select, &table, "reader"))
    });
    assert_eq!(missing(), Some((Usage, catalog.clone())));
    commit_change(&store, |tx| tx.grant_privilege(Usage, &catalog, "reader"));
    assert_eq!(missing(), None);
    assert!(commit_change(&store, |tx| tx.revoke_privilege(Select, &table, "reader")));
    assert_eq!(missing(), Some((Select, table.clone())));
}

#[test]
fn catalog_grant_to_group_covers_only_tables_of_its_project() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    commit_change(&store, |tx| {
        tx.create_group("analysts", IfExists::Fail)?;
        tx.add_member("Analysts", "Reader")?;
        tx.grant_privilege(Usage, &Securable::Catalog(build_catalog_id()), "analysts")?;
        tx.grant_privilege(Select, &Securable::Catalog(build_catalog_id()), "analysts")
    });
    assert!(is_reader_allowed(&store, Select, &build_pump_table(build_catalog_id())));
    assert!(!is_reader_allowed(&store, Select, &build_pump_table(CatalogId::for_connection("production"))));
    assert!(!is_reader_allowed(
        &store,
        Select,
        &build_pump_table(CatalogId::for_stored_catalog("test", "other"))
    ));
    assert!(!is_reader_allowed(&store, Create, &Securable::Catalog(build_catalog_id())));
    assert!(!is_reader_allowed(
        &store,
        Execute,
        &Securable::Function(build_catalog_id().to_schema_id("plant_1"), "f".into())
    ));

    commit_change(&store, |tx| tx.remove_member("analysts", "reader"));
    assert!(!is_reader_allowed(&store, Select, &build_pump_table(build_catalog_id())));
}

#[test]
fn tables_that_differ_only_in_case_have_their_own_grants() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    commit_change(&store, |tx| {
        tx.grant_privilege(Usage, &Securable::Catalog(build_catalog_id()), "reader")?;
        tx.grant_privilege(Select, &build_pump_table(build_catalog_id()), "reader")
    });
    assert!(is_reader_allowed(&store, Select, &build_pump_table(build_catalog_id())));
    assert!(!is_reader_allowed(
        &store,
        Select,
        &Securable::Table(build_catalog_id().to_schema_id("plant_1"), "PUMP".into())
    ));
}

#[test]
fn an_owner_needs_only_usage() {
    let (_directory, store) = new_store();
    add_user(&store, "reader");
    let owned_view =
        build_view(&build_catalog_id().to_schema_id("plant_1"), "own", Owner::Principal("reader".into()));
    let scope = Securable::Scope("s".into());
    commit_change(&store, |tx| {
        add_secret(tx, "s", "token", "x")?;
        tx.create_definition(owned_view.clone(), IfExists::Fail)
    });
    assert!(store.read_snapshot().unwrap().can_manage("reader", &owned_view.to_securable()));
    assert!(!is_reader_allowed(&store, Select, &owned_view.to_securable()));
    assert!(!is_reader_allowed(&store, Read, &scope));

    commit_change(&store, |tx| {
        tx.grant_privilege(Usage, &Securable::Catalog(build_catalog_id()), "reader")?;
        tx.set_owner(&scope, &Owner::Principal("reader".into()))
    });
    assert!(is_reader_allowed(&store, Select, &owned_view.to_securable()));
    assert!(is_reader_allowed(&store, Read, &scope));
    assert!(
        store
            .read_snapshot()
            .unwrap()
            .find_missing_privilege("stranger", Select, &owned_view.to_securable(), None)
            .is_some()
    );
}

#[test]
fn a_format_1_catalog_grant_does_not_cover_newer_schemas() {
    let (directory, store) = new_store();
    add_user(&store, "reader");
    let catalog = Securable::Catalog(build_catalog_id());
    commit_change(&store, |tx| {
        tx.grant_privilege(Usage, &catalog, "reader").and(tx.grant_privilege(Select, &catalog, "reader"))
    });
    let downgrade = r#"UPDATE entries SET entry = replace(entry, ',"covers_all_schemas":true', ''); UPDATE header SET revision = 1"#;
    rusqlite::Connection::open(directory.path().join("home/store.db"))
        .unwrap()
        .execute_batch(downgrade)
        .unwrap();

    let build_table =
        |schema: &str| Securable::Table(build_catalog_id().to_schema_id(schema), "table".into());
    let list_allowed = |privilege, get_securable: fn(Securable) -> Securable| {
        let is_allowed =
            |schema: &&str| is_reader_allowed(&store, privilege, &get_securable(build_table(schema)));
        ["cdf_models", "_cdf", "raw_database"].into_iter().filter(is_allowed).collect::<Vec<_>>()
    };
    let list_readable = || list_allowed(Select, |table| table);
    let list_visible = || list_allowed(Usage, |table| table.get_parent().unwrap());
    assert_eq!((list_readable(), list_visible()), (vec!["cdf_models"], vec!["cdf_models"]));
    let model = ModelId { catalog: build_catalog_id(), space: "plant".into(), external_id: "Plant".into() };
    let snapshot = store.read_snapshot().unwrap();
    assert_eq!(
        snapshot.find_missing_privilege("reader", Select, &build_table("plant_plant_1"), Some(&model)),
        None
    );

    commit_change(&store, |tx| tx.grant_privilege(Select, &build_table("_cdf"), "reader"));
    assert_eq!((list_readable(), list_visible()), (vec!["cdf_models", "_cdf"], vec!["cdf_models", "_cdf"]));
    commit_change(&store, |tx| tx.grant_privilege(Select, &catalog, "reader"));
    assert_eq!((list_readable().len(), store.read_snapshot().unwrap().iter_grants().count()), (3, 3));
    assert!(commit_change(&store, |tx| tx.revoke_privilege(Usage, &catalog, "reader")));
    assert!(list_readable().is_empty());
}
