//! `ALTER USER ... SET` and `RESET`.

use std::str::FromStr;

use cdfsql_dialect::Dialect;
use cdfsql_store::{User, UserSettings};

use super::store_write::write_store;
use crate::access::AccessControl;
use crate::settings::{
    USER_SETTING_NAMES, format_duration, normalize_setting_name, parse_max_staleness, parse_time_zone,
    parse_timeout,
};
use crate::statement_context::StatementContext;
use crate::{Error, ErrorKind, Result};

/// Without `value`, removes the setting. Without `name`, removes all settings.
pub(super) fn set_user_setting(
    context: &StatementContext,
    user: &str,
    name: Option<&str>,
    value: Option<&str>,
) -> Result<()> {
    AccessControl::new(context).require_administrator("change a user's settings")?;
    let (user, name, value) = (user.to_owned(), name.map(normalize_setting_name), value.map(str::to_owned));
    write_store(context, move |tx, _| {
        let (settings, value) = (tx.get_user_settings_mut(&user)?, value.as_deref());
        match name.as_deref() {
            None => *settings = UserSettings::default(),
            Some(name @ "max_cdf_requests") => settings.max_cdf_requests = parse_limit(name, value)?,
            Some(name @ "max_connections") => settings.max_connections = parse_limit(name, value)?,
            Some("max_staleness") => settings.max_staleness = value.map(parse_max_staleness).transpose()?,
            Some("statement_timeout") => {
                settings.statement_timeout =
                    value.map(parse_timeout).transpose()?.filter(|timeout| !timeout.is_zero());
            }
            Some("timezone") => settings.time_zone = value.map(parse_time_zone).transpose()?,
            Some(name) => {
                let hint = format!("a user has {}", USER_SETTING_NAMES.join(", "));
                return Err(Error::new(
                    ErrorKind::UnknownObject,
                    format!("the user setting {name} does not exist"),
                )
                .with_hint(hint));
            }
        }
        Ok(())
    })
}

fn parse_limit<T: FromStr>(name: &str, value: Option<&str>) -> Result<Option<T>> {
    let parse_value = |value: &str| {
        value.trim().parse().map_err(|_| {
            Error::new(
                ErrorKind::InvalidArgument,
                format!("{name} must be a non-negative integer, got '{value}'"),
            )
            .with_hint(format!("ALTER USER ... RESET {name} removes the limit"))
        })
    };
    value.map(parse_value).transpose()
}

/// Formats the statements that create `user` with its settings, and without its password.
pub(super) fn format_user_statements(user: &User, dialect: Dialect) -> String {
    let UserSettings { statement_timeout, max_cdf_requests, max_connections, time_zone, max_staleness } =
        &user.settings;
    let format_string = |name: &str, value: &str| format!("SET {name} = {}", dialect.quote_string(value));
    let clauses = [
        user.is_administrator.then(|| "SUPERUSER".to_owned()),
        max_cdf_requests.map(|limit| format!("SET max_cdf_requests = {limit}")),
        max_connections.map(|limit| format!("SET max_connections = {limit}")),
        max_staleness.map(|duration| format_string("max_staleness", &format_duration(duration))),
        statement_timeout.map(|timeout| format_string("statement_timeout", &format_duration(timeout))),
        time_zone.as_ref().map(|time_zone| format_string("timezone", time_zone)),
    ];
    let name = dialect.quote_identifier(&user.name);
    clauses
        .into_iter()
        .flatten()
        .fold(format!("CREATE USER {name}"), |sql, clause| format!("{sql};\nALTER USER {name} {clause}"))
}
