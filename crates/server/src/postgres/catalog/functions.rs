//! The functions that tools call to learn about the server and its catalog.

use std::sync::Arc;

use cdfsql_engine::{Session, quote_identifier};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::ScalarUDF;

use super::activity::define_activity_function;
use super::context::{ADMINISTRATOR, PgCatalog};
use super::names::{parse_name, strip_pg_catalog};
use super::objects::{TEMPORARY_SCHEMA, VisibleObjects};
use super::oids::{ADMINISTRATOR_OID, OidAllocator, PG_CLASS_OID, PG_NAMESPACE_OID, PG_PROC_OID};
use super::rewrite::REGTYPE_ARRAY_FUNCTION;
use super::udf::{Arguments, FunctionDefinition};
use super::{system, types};
use crate::postgres::settings::{PendingSetting, SERVER_VERSION, get_search_path};
use crate::postgres::values::to_postgres_type;

pub(super) async fn resolve_function(
    name: &str,
    catalog: &PgCatalog,
    session: &Session,
) -> Result<Option<Arc<ScalarUDF>>> {
    let definition = define_static_function(name)
        .or_else(|| define_session_function(name, catalog, session))
        .or_else(|| define_activity_function(name, catalog, session));
    let definition = match (definition, define_object_function(name)) {
        (None, Some(define)) => Some(define(catalog.load_objects(session).await?, catalog.oids.clone())),
        (definition, _) => definition,
    };
    Ok(definition.map(|definition| definition.into_udf(name)))
}

/// Functions whose result depends on neither the session nor the catalog.
fn define_static_function(name: &str) -> Option<FunctionDefinition> {
    Some(match name {
        "version" => FunctionDefinition::from_constant(format!("PostgreSQL {SERVER_VERSION}")),
        "array_lower" => {
            FunctionDefinition::new(DataType::Int32, |call| Ok(get_array_length(call).map(|_| 1).into()))
        }
        "array_upper" => FunctionDefinition::new(DataType::Int32, |call| Ok(get_array_length(call).into())),
        "parse_ident" => FunctionDefinition::from_string_list_fn(|call| parse_name(call.get_string(0)?)),
        "format_type" | "regtypeout" => {
            FunctionDefinition::from_string_fn(|call| types::get_type_name(call.get_int32(0)?))
        }
        "regtypein" | "to_regtype" => define_oid_input(name, "type", types::get_type_oid),
        "regprocin" | "to_regproc" => define_oid_input(name, "function", |text| {
            system::get_function_oid(&strip_pg_catalog(&parse_name(text)?)?)
        }),
        "regprocout" => {
            FunctionDefinition::from_string_fn(|call| system::get_function_name(call.get_int32(0)?))
        }
        "pg_encoding_to_char" => FunctionDefinition::from_constant("UTF8"),
        "pg_is_in_recovery" | "pg_is_other_temp_schema" | "pg_relation_is_publishable" => {
            FunctionDefinition::from_constant(false)
        }
        "pg_collation_is_visible" | "pg_type_is_visible" => FunctionDefinition::from_constant(true),
        // Pools call this to clean a connection. There are no locks.
        "pg_advisory_unlock_all" => FunctionDefinition::from_constant(""),
        REGTYPE_ARRAY_FUNCTION => FunctionDefinition::from_string_list_fn(|call| {
            list_oids(call.0.first()?)?.into_iter().map(types::get_type_name).collect()
        }),
        // No data is stored here, and the size of a view is unknown until it is read.
        "pg_database_size"
        | "pg_indexes_size"
        | "pg_relation_size"
        | "pg_table_size"
        | "pg_total_relation_size"
        | "pg_stat_get_numscans" => FunctionDefinition::from_constant(0i64),
        "pg_size_pretty" => {
            FunctionDefinition::from_string_fn(|call| Some(format!("{} bytes", call.get_int32(0)?)))
        }
        // There are no defaults, constraints, indexes, partitions, rules, sequences or triggers to describe.
        "pg_get_constraintdef"
        | "pg_get_expr"
        | "pg_get_indexdef"
        | "pg_get_partkeydef"
        | "pg_get_ruledef"
        | "pg_get_serial_sequence"
        | "pg_get_triggerdef"
        | "pg_get_viewdef"
        | "pg_tablespace_location"
        | "shobj_description" => FunctionDefinition::from_string_fn(|_| None),
        _ => return None,
    })
}

/// The length of the array in argument 0, if argument 1 names its only dimension. An empty array has none.
fn get_array_length(call: &Arguments) -> Option<i32> {
    let ScalarValue::List(list) = call.0.first()? else { return None };
    Some(list.value_length(0)).filter(|length| *length > 0 && call.get_int32(1) == Some(1))
}

/// Reads an `oid[]`, or an `oidvector`, which is a string of oids separated by spaces.
fn list_oids(value: &ScalarValue) -> Option<Vec<i32>> {
    match value {
        ScalarValue::List(list) if list.is_valid(0) => {
            list.value(0).as_primitive_opt::<Int32Type>()?.iter().collect()
        }
        other => other.try_as_str()??.split_whitespace().map(|oid| oid.parse().ok()).collect(),
    }
}

fn define_session_function(name: &str, catalog: &PgCatalog, session: &Session) -> Option<FunctionDefinition> {
    Some(match name {
        "current_setting" => define_current_setting(catalog.settings.list_values(session)),
        "set_config" => {
            let settings = catalog.settings.clone();
            let set = FunctionDefinition::from_string_fn(move |call| {
                let value = call.get_string(1).map(str::to_owned);
                settings.add_pending(
                    call.get_string(0)?,
                    PendingSetting { value: value.clone(), is_local: call.get_int32(2) == Some(1) },
                );
                value
            });
            set.into_volatile()
        }
        // With no current schema the engine returns NULL, which tools treat as an invalid search path.
        "current_schema" => {
            FunctionDefinition::from_constant(get_search_path(session).into_iter().next().as_deref())
        }
        "current_schemas" => {
            let path = get_search_path(session);
            FunctionDefinition::from_string_list_fn(move |call| {
                let implicit = (call.get_int32(0)? != 0).then(|| "pg_catalog".to_owned());
                Some(implicit.into_iter().chain(path.clone()).collect())
            })
        }
        "has_database_privilege" => {
            let names = session.list_visible_catalogs().ok()?;
            let oids: Vec<_> = names.iter().map(|name| catalog.get_database_oid(name)).collect();
            let visible = oids.clone();
            let find = move |text: &str| Some(oids[names.iter().position(|name| name == text)?]);
            define_privilege_check("connect", find, move |oid| visible.contains(&oid))
        }
        "pg_get_userbyid" | "regroleout" => {
            let (oid, user) = (catalog.get_user_oid(), catalog.connection.user.clone());
            FunctionDefinition::from_string_fn(move |call| match call.get_int32(0)? {
                ADMINISTRATOR_OID => Some(ADMINISTRATOR.to_owned()),
                requested => (requested == oid).then(|| user.clone()),
            })
        }
        "regrolein" | "to_regrole" => {
            let (oid, user) = (catalog.get_user_oid(), catalog.connection.user.clone());
            define_oid_input(name, "role", move |text| (text == user).then_some(oid))
        }
        _ => return None,
    })
}

type FunctionFactory = Box<dyn FnOnce(Arc<VisibleObjects>, Arc<OidAllocator>) -> FunctionDefinition + Send>;

/// Functions that need the catalog metadata, which is loaded only when one of them is called.
fn define_object_function(name: &str) -> Option<FunctionFactory> {
    fn define_string_function(body: fn(&VisibleObjects, &Arguments) -> Option<String>) -> FunctionFactory {
        Box::new(move |objects, _| FunctionDefinition::from_string_fn(move |call| body(&objects, call)))
    }
    let function_name = name.to_owned();
    Some(match name {
        "obj_description" => define_string_function(|objects, call| {
            objects.get_description(call.get_int32(0)?).map(str::to_owned)
        }),
        "col_description" => define_string_function(|objects, call| {
            let index = usize::try_from(call.get_int32(1)?).ok()?.checked_sub(1)?;
            objects.get_table(call.get_int32(0)?)?.item.columns.get(index)?.description.clone()
        }),
        "regclassout" => define_string_function(|objects, call| {
            let table = objects.get_table(call.get_int32(0)?)?;
            Some(format!("{}.{}", quote_identifier(table.schema), quote_identifier(&table.item.name)))
        }),
        "regnamespaceout" => define_string_function(|objects, call| {
            objects
                .list_namespaces()
                .find(|(oid, _)| Some(*oid) == call.get_int32(0))
                .map(|(_, name)| quote_identifier(name))
        }),
        "pg_get_function_arguments" | "pg_get_function_identity_arguments" => {
            define_string_function(|objects, call| {
                let parameters = &objects.get_function(call.get_int32(0)?)?.item.parameters;
                Some(format_declarations(
                    parameters.iter().map(|parameter| (&parameter.name, &parameter.data_type)),
                ))
            })
        }
        "pg_get_function_result" => define_string_function(|objects, call| {
            let columns = &objects.get_function(call.get_int32(0)?)?.item.columns;
            Some(format!(
                "TABLE({})",
                format_declarations(columns.iter().map(|column| (&column.name, &column.data_type)))
            ))
        }),
        "regclassin" | "to_regclass" => Box::new(move |objects, oids| {
            define_oid_input(&function_name, "relation", build_table_resolver(objects, oids))
        }),
        "regnamespacein" | "to_regnamespace" => Box::new(move |objects, _| {
            define_oid_input(&function_name, "schema", move |text| find_schema(&objects, text))
        }),
        "pg_my_temp_schema" => Box::new(|objects, _| {
            FunctionDefinition::from_constant(find_schema(&objects, TEMPORARY_SCHEMA).unwrap_or(0))
        }),
        "has_function_privilege" => Box::new(|objects, _| {
            define_privilege_check("execute", |_| None, move |oid| objects.get_function(oid).is_some())
        }),
        "pg_table_is_visible" => Box::new(|objects, _| {
            FunctionDefinition::from_boolean_fn(move |call| Some(objects.is_visible(call.get_int32(0)?)))
        }),
        "pg_function_is_visible" => Box::new(|objects, _| {
            FunctionDefinition::from_boolean_fn(move |call| {
                Some(objects.get_function(call.get_int32(0)?).is_some())
            })
        }),
        "has_table_privilege" | "has_any_column_privilege" => Box::new(|objects, oids| {
            let find = build_table_resolver(objects.clone(), oids);
            define_privilege_check("select", find, move |oid| objects.get_table(oid).is_some())
        }),
        "has_schema_privilege" => Box::new(|objects, _| {
            let visible = objects.clone();
            let exists = move |oid| visible.list_namespaces().any(|(candidate, _)| candidate == oid);
            define_privilege_check("usage", move |text| find_schema(&objects, text), exists)
        }),
        _ => return None,
    })
}

fn format_declarations<'a>(items: impl Iterator<Item = (&'a String, &'a DataType)>) -> String {
    let declare = |(name, kind): (&String, _)| {
        format!("{} {}", quote_identifier(name), types::get_sql_name(&to_postgres_type(kind)))
    };
    items.map(declare).collect::<Vec<_>>().join(", ")
}

/// Parses an oid from a number or a name. For an unknown name `to_regclass` is NULL and a cast fails.
fn define_oid_input(
    function: &str,
    kind: &'static str,
    find: impl Fn(&str) -> Option<i32> + Send + Sync + 'static,
) -> FunctionDefinition {
    let is_lenient = function.starts_with("to_");
    FunctionDefinition::new(DataType::Int32, move |call| match (call.get_int32(0), call.get_string(0)) {
        (None, Some(name)) => match find(name) {
            None if !is_lenient => Err(plan_datafusion_err!("{kind} {name} does not exist")),
            oid => Ok(oid.into()),
        },
        (oid, _) => Ok(oid.into()),
    })
}

fn build_table_resolver(
    objects: Arc<VisibleObjects>,
    oids: Arc<OidAllocator>,
) -> impl Fn(&str) -> Option<i32> + Send + Sync + 'static {
    move |text| {
        let name = parse_name(text)?;
        match strip_pg_catalog(&name).as_deref() {
            Some("pg_class") => return Some(PG_CLASS_OID),
            Some("pg_namespace") => return Some(PG_NAMESPACE_OID),
            Some("pg_proc") => return Some(PG_PROC_OID),
            Some(table) if system::is_table(table) => return Some(oids.get_oid(&["pg_catalog", table])),
            _ => {}
        }
        let (table, container) = name.split_last()?;
        objects.find_table(container.last().map(String::as_str), table)
    }
}

fn find_schema(objects: &VisibleObjects, text: &str) -> Option<i32> {
    objects
        .list_namespaces()
        .find(|(_, name)| name.eq_ignore_ascii_case(text.trim_matches('"')))
        .map(|(oid, _)| oid)
}

/// `has_*_privilege([user,] object, privileges)`, always for the current user. Only read privileges
/// exist, and every visible object is readable.
fn define_privilege_check(
    granted: &'static str,
    find: impl Fn(&str) -> Option<i32> + Send + Sync + 'static,
    exists: impl Fn(i32) -> bool + Send + Sync + 'static,
) -> FunctionDefinition {
    FunctionDefinition::from_boolean_fn(move |call| {
        let object = call.0.len().checked_sub(2)?;
        let is_requested = call
            .get_string(object + 1)?
            .split(',')
            .any(|requested| requested.trim().eq_ignore_ascii_case(granted));
        Some(
            is_requested
                && call.get_int32(object).or_else(|| find(call.get_string(object)?)).is_some_and(&exists),
        )
    })
}

fn define_current_setting(settings: Vec<(String, String)>) -> FunctionDefinition {
    FunctionDefinition::new(DataType::Utf8, move |call| {
        let Some(requested) = call.get_string(0) else { return Ok(ScalarValue::Utf8(None)) };
        let value = settings.iter().find(|(name, _)| name.eq_ignore_ascii_case(requested));
        let may_be_missing = call.get_int32(1) == Some(1);
        if value.is_none() && !may_be_missing {
            return Err(plan_datafusion_err!("there is no setting named {requested}"));
        }
        Ok(ScalarValue::Utf8(value.map(|(_, value)| value.clone())))
    })
}
