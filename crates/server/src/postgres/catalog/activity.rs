//! The catalog tables and functions about connections and the current time.

use cdfsql_engine::{Error, ErrorKind, Session};
use chrono::{DateTime, Offset, Utc};
use chrono_tz::OffsetComponents;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};

use super::context::PgCatalog;
use super::table_builder::TableBuilder;
use super::udf::FunctionDefinition;
use crate::postgres::activity::list_visible_connections;
use crate::service::{Connection, ConnectionState};

/// Unlike PostgreSQL's, it has no rows for other users' connections, except for an administrator.
pub(super) fn build_pg_stat_activity(catalog: &PgCatalog, session: &Session) -> Result<RecordBatch> {
    let connections = list_visible_connections(&catalog.registry, &catalog.connection, session);
    TableBuilder::from_rows(
        connections.iter().map(|connection| (connection, connection.activity.lock().clone())),
    )
    .with_int32("datid", |(_, activity)| catalog.get_database_oid(&activity.database))
    .with_string("datname", |(_, activity)| &activity.database)
    .with_int32("pid", |(connection, _)| connection.id)
    .with_int32("usesysid", |(connection, _)| catalog.oids.get_oid(&["role", &connection.user]))
    .with_string("usename", |(connection, _)| &connection.user)
    .with_string("application_name", |(_, activity)| &activity.application)
    .with_scalar("client_addr", |(connection, _)| connection.address.ip().to_string().into())?
    .with_int32("client_port", |(connection, _)| connection.address.port().into())
    .with_scalar("backend_start", |(connection, _)| to_timestamp(Some(connection.connected_at)))?
    .with_scalar("query_start", |(_, activity)| {
        to_timestamp(activity.last_statement.as_ref().map(|statement| statement.started_at))
    })?
    .with_string("state", |(_, activity)| match activity.state {
        ConnectionState::Active => "active",
        ConnectionState::Idle => "idle",
        ConnectionState::IdleInTransaction => "idle in transaction",
        ConnectionState::IdleInFailedTransaction => "idle in transaction (aborted)",
    })
    .with_string("query", |(_, activity)| {
        activity.last_statement.as_ref().map_or("", |statement| &statement.text)
    })
    .with_constant("backend_type", "client backend")?
    .finish_as("pg_stat_activity")
}

pub(super) fn build_pg_timezone_names() -> Result<RecordBatch> {
    let now = Utc::now();
    TableBuilder::from_rows(
        chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name(), *now.with_timezone(zone).offset())),
    )
    .with_string("name", |(name, _)| name)
    .with_scalar("abbrev", |(_, offset)| offset.to_string().into())?
    .with_scalar("utc_offset", |(_, offset)| {
        ScalarValue::new_interval_mdn(0, 0, i64::from(offset.fix().local_minus_utc()) * 1_000_000_000)
    })?
    .with_boolean("is_dst", |(_, offset)| !offset.dst_offset().is_zero())
    .finish_as("pg_timezone_names")
}

pub(super) fn define_activity_function(
    name: &str,
    catalog: &PgCatalog,
    session: &Session,
) -> Option<FunctionDefinition> {
    Some(match name {
        "pg_backend_pid" => FunctionDefinition::from_constant(catalog.connection.id),
        "pg_postmaster_start_time" | "pg_conf_load_time" => {
            FunctionDefinition::from_constant(to_timestamp(Some(catalog.registry.started_at)))
        }
        // Tools compare it between two readings of the catalog, so it only has to increase.
        "txid_current" => FunctionDefinition::from_constant(Utc::now().timestamp_micros()),
        "pg_cancel_backend" => {
            define_signal(catalog, session, |connection| connection.cancel_requested.notify_one())
        }
        "pg_terminate_backend" => {
            define_signal(catalog, session, |connection| connection.terminated.cancel())
        }
        _ => return None,
    })
}

/// Defines a function that applies `signal` to the connection whose id is its argument, and returns whether
/// that exists.
fn define_signal(catalog: &PgCatalog, session: &Session, signal: fn(&Connection)) -> FunctionDefinition {
    let (registry, viewer) = (catalog.registry.clone(), catalog.connection.clone());
    let is_administrator = session.is_administrator();
    let definition = FunctionDefinition::new(DataType::Boolean, move |call| {
        let Some(id) = call.get_int32(0) else { return Ok(ScalarValue::Boolean(None)) };
        let connections = registry.list_visible_connections(&viewer, is_administrator);
        let target = connections.iter().find(|connection| connection.id == id);
        if target.is_none() && registry.has_connection(id) {
            let message = format!("permission denied: connection {id} belongs to another user");
            return Err(Error::new(ErrorKind::PermissionDenied, message).into());
        }
        Ok(target.map(|connection| signal(connection)).is_some().into())
    });
    definition.into_volatile()
}

fn to_timestamp(time: Option<DateTime<Utc>>) -> ScalarValue {
    ScalarValue::TimestampMicrosecond(time.map(|time| time.timestamp_micros()), Some("UTC".into()))
}
