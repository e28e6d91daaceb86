//! The `pg_catalog` tables whose rows depend on the project, the user or the connection.

use cdfsql_engine::{ColumnInfo, FunctionMetadata, Session, TableKind};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use pgwire::api::Type;

use super::activity::{build_pg_stat_activity, build_pg_timezone_names};
use super::context::{ADMINISTRATOR, PgCatalog};
use super::objects::VisibleObjects;
use super::oids::{
    ADMINISTRATOR_OID, DEFAULT_TABLESPACE_OID, PG_CLASS_OID, PG_NAMESPACE_OID, PG_PROC_OID, SQL_LANGUAGE_OID,
};
use super::system;
use super::table_builder::TableBuilder;
use crate::postgres::values::{get_type_length, to_postgres_type};

const UTF8_ENCODING: i32 = 6;

pub(super) async fn build_table(name: &str, catalog: &PgCatalog, session: &Session) -> Result<RecordBatch> {
    let objects = || catalog.load_objects(session);
    match name {
        "pg_attribute" => build_pg_attribute(&*objects().await?),
        "pg_class" => build_pg_class(&*objects().await?),
        "pg_database" => build_pg_database(&session.list_visible_catalogs()?, catalog),
        "pg_description" => build_pg_description(&*objects().await?),
        "pg_namespace" => build_pg_namespace(&*objects().await?),
        "pg_proc" => build_pg_proc(&*objects().await?),
        "pg_roles" => build_pg_roles(catalog),
        "pg_settings" => build_pg_settings(&catalog.settings.list_values(session)),
        "pg_tables" => build_pg_tables(&*objects().await?),
        "pg_stat_activity" => build_pg_stat_activity(catalog, session),
        "pg_timezone_names" => build_pg_timezone_names(),
        "pg_views" => build_pg_views(&*objects().await?),
        "pg_user" => build_pg_user(catalog),
        _ => system::get_table(name),
    }
}

fn build_pg_namespace(objects: &VisibleObjects) -> Result<RecordBatch> {
    TableBuilder::from_rows(objects.list_namespaces())
        .with_int32("oid", |(oid, _)| *oid)
        .with_string("nspname", |(_, name)| name)
        .with_constant("nspowner", ADMINISTRATOR_OID)?
        .finish_as("pg_namespace")
}

/// Everything is listed as an ordinary table, the only kind that Spark shows.
fn build_pg_class(objects: &VisibleObjects) -> Result<RecordBatch> {
    TableBuilder::from_rows(objects.list_tables())
        .with_int32("oid", |table| table.oid)
        .with_string("relname", |table| &table.item.name)
        .with_int32("relnamespace", |table| table.namespace)
        .with_int16("relnatts", |table| table.item.columns.len() as i16)
        .with_constant("relowner", ADMINISTRATOR_OID)?
        .with_constant("relkind", "r")?
        .with_constant("reloftype", 0)?
        .with_constant("relpersistence", "p")?
        .with_constant("relreplident", "d")?
        .with_constant("relispopulated", true)?
        .with_constant("reltuples", -1f32)?
        .with_null_list("relacl")
        .with_null_list("reloptions")
        .finish_as("pg_class")
}

fn build_pg_tables(objects: &VisibleObjects) -> Result<RecordBatch> {
    TableBuilder::from_rows(objects.list_tables().filter(|table| table.item.kind != TableKind::StoredView))
        .with_string("schemaname", |table| table.schema)
        .with_string("tablename", |table| &table.item.name)
        .with_constant("tableowner", ADMINISTRATOR)?
        .finish_as("pg_tables")
}

/// dbt drops and renames what it finds here as a view, and what it finds in `pg_tables` as a table.
fn build_pg_views(objects: &VisibleObjects) -> Result<RecordBatch> {
    TableBuilder::from_rows(objects.list_tables().filter(|table| table.item.kind == TableKind::StoredView))
        .with_string("schemaname", |view| view.schema)
        .with_string("viewname", |view| &view.item.name)
        .with_constant("viewowner", ADMINISTRATOR)?
        .finish_as("pg_views")
}

struct Attribute<'a> {
    table: i32,
    number: i16,
    column: &'a ColumnInfo,
}

fn list_attributes(objects: &VisibleObjects) -> impl Iterator<Item = Attribute<'_>> {
    objects.list_tables().flat_map(|table| {
        let columns = table.item.columns.iter().zip(1..=i16::MAX);
        columns.map(move |(column, number)| Attribute { table: table.oid, number, column })
    })
}

fn build_pg_attribute(objects: &VisibleObjects) -> Result<RecordBatch> {
    let typed =
        list_attributes(objects).map(|attribute| (to_postgres_type(&attribute.column.data_type), attribute));
    TableBuilder::from_rows(typed)
        .with_int32("attrelid", |(_, attribute)| attribute.table)
        .with_string("attname", |(_, attribute)| &attribute.column.name)
        .with_int16("attnum", |(_, attribute)| attribute.number)
        .with_boolean("attnotnull", |(_, attribute)| !attribute.column.nullable)
        .with_int32("atttypid", |(kind, _)| kind.oid() as i32)
        .with_int16("attlen", |(kind, _)| get_type_length(kind))
        .with_int32("attndims", |(kind, _)| kind.name().starts_with('_').into())
        .with_string("attstorage", |(kind, _)| if get_type_length(kind) < 0 { "x" } else { "p" })
        .with_constant("attcompression", "")?
        .with_constant("attstattarget", -1)?
        .with_constant("atttypmod", -1)?
        .with_constant("attislocal", true)?
        .finish_as("pg_attribute")
}

fn build_pg_description(objects: &VisibleObjects) -> Result<RecordBatch> {
    let schemas = objects.list_schemas().map(|(oid, schema)| (PG_NAMESPACE_OID, oid, 0, &schema.description));
    let tables = objects.list_tables().map(|table| (PG_CLASS_OID, table.oid, 0, &table.item.description));
    let functions =
        objects.list_functions().map(|function| (PG_PROC_OID, function.oid, 0, &function.item.description));
    let columns = list_attributes(objects)
        .map(|attribute| (PG_CLASS_OID, attribute.table, attribute.number, &attribute.column.description));
    let all = schemas.chain(tables).chain(functions).chain(columns);
    TableBuilder::from_rows(
        all.filter_map(|(class, oid, part, text)| Some((class, oid, part, text.as_deref()?))),
    )
    .with_int32("classoid", |(class, ..)| *class)
    .with_int32("objoid", |(_, oid, ..)| *oid)
    .with_int32("objsubid", |(_, _, part, _)| (*part).into())
    .with_string("description", |(.., text)| text)
    .finish_as("pg_description")
}

/// Includes PostgreSQL's own functions, which drivers use to recognize array types.
fn build_pg_proc(objects: &VisibleObjects) -> Result<RecordBatch> {
    let builtin = system::get_table("pg_proc")?;
    let project_functions = TableBuilder::from_rows(objects.list_functions())
        .with_int32("oid", |function| function.oid)
        .with_string("proname", |function| &function.item.name)
        .with_int32("pronamespace", |function| function.namespace)
        .with_int16("pronargs", |function| function.item.parameters.len() as i16)
        .with_scalar("proargtypes", |function| {
            let oids = function
                .item
                .parameters
                .iter()
                .map(|parameter| to_postgres_type(&parameter.data_type).oid().to_string());
            oids.collect::<Vec<_>>().join(" ").into()
        })?
        .with_scalar("proargnames", |function| {
            list_arguments(function.item, &DataType::Utf8, |name, _, _| name.into())
        })?
        .with_scalar("proargmodes", |function| {
            list_arguments(function.item, &DataType::Utf8, |_, _, mode| mode.into())
        })?
        .with_scalar("proallargtypes", |function| {
            list_arguments(function.item, &DataType::Int32, |_, oid, _| oid.into())
        })?
        .with_constant("proowner", ADMINISTRATOR_OID)?
        .with_constant("prolang", SQL_LANGUAGE_OID)?
        .with_constant("prokind", "f")?
        .with_constant("proretset", true)?
        .with_constant("prorettype", Type::RECORD.oid() as i32)?
        .with_constant("provolatile", "s")?
        .with_constant("proparallel", "s")?
        .finish_as("pg_proc")?;
    Ok(concat_batches(project_functions.schema_ref(), [&builtin, &project_functions])?)
}

/// Returns a list with `get_item(name, type oid, mode)` for each parameter and result column of `function`.
fn list_arguments(
    function: &FunctionMetadata,
    item_type: &DataType,
    get_item: fn(&str, i32, &str) -> ScalarValue,
) -> ScalarValue {
    let parameters = function.parameters.iter().map(|parameter| (&parameter.name, &parameter.data_type, "i"));
    let columns = function.columns.iter().map(|column| (&column.name, &column.data_type, "t"));
    let items = parameters
        .chain(columns)
        .map(|(name, data_type, mode)| get_item(name, to_postgres_type(data_type).oid() as i32, mode));
    ScalarValue::List(ScalarValue::new_list_nullable(&items.collect::<Vec<_>>(), item_type))
}

fn build_pg_database(names: &[String], catalog: &PgCatalog) -> Result<RecordBatch> {
    TableBuilder::from_rows(names)
        .with_int32("oid", |name| catalog.get_database_oid(name))
        .with_string("datname", |name| name)
        .with_constant("datdba", ADMINISTRATOR_OID)?
        .with_constant("encoding", UTF8_ENCODING)?
        .with_constant("datlocprovider", "c")?
        .with_constant("datcollate", "C")?
        .with_constant("datctype", "C")?
        .with_constant("datallowconn", true)?
        .with_constant("datconnlimit", -1)?
        .with_constant("dattablespace", DEFAULT_TABLESPACE_OID)?
        .finish_as("pg_database")
}

/// Omits other users. The administrator lists them with `SHOW USERS`.
fn build_pg_roles(catalog: &PgCatalog) -> Result<RecordBatch> {
    TableBuilder::from_rows([
        (ADMINISTRATOR_OID, ADMINISTRATOR),
        (catalog.get_user_oid(), catalog.connection.user.as_str()),
    ])
    .with_int32("oid", |(oid, _)| *oid)
    .with_string("rolname", |(_, name)| name)
    .with_boolean("rolsuper", |(oid, _)| *oid == ADMINISTRATOR_OID)
    .with_boolean("rolcanlogin", |(oid, _)| *oid != ADMINISTRATOR_OID)
    .with_constant("rolinherit", true)?
    .with_constant("rolconnlimit", -1)?
    .finish_as("pg_roles")
}

fn build_pg_user(catalog: &PgCatalog) -> Result<RecordBatch> {
    let user = TableBuilder::from_rows([&catalog.connection.user])
        .with_string("usename", |name| name)
        .with_constant("usesysid", catalog.get_user_oid())?
        .with_constant("usecreatedb", false)?
        .with_constant("usesuper", false)?;
    Ok(RecordBatch::try_from_iter(user.columns)?)
}

fn build_pg_settings(settings: &[(String, String)]) -> Result<RecordBatch> {
    TableBuilder::from_rows(settings)
        .with_string("name", |(name, _)| name)
        .with_string("setting", |(_, value)| value)
        .finish_as("pg_settings")
}
