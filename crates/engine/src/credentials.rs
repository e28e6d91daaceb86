//! Resolves the connection arguments of a function call to credentials.
//!
//! Invariant: a secret is sent only to the hosts that its own scope names, and only in the request field
//! that is intended for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cdfsql_cdf::ExposeSecret;
use cdfsql_common::equals_ignore_case;
use cdfsql_planner::evaluate_constant;
use cdfsql_store::Owner;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::access::{AccessControl, build_permission_error};
use crate::project::{ConnectionSettings, Project, normalize_key, read_scope_settings};
use crate::statement_context::StatementContext;
use crate::{Error, ErrorKind, Result};

const CLIENT_SECRET: &str = "client_secret";
const BASE_URL: &str = "base_url";
const CREDENTIAL_ARGUMENT_COUNT: usize = 5;
/// The arguments that decide which hosts are contacted.
const HOST_ARGUMENTS: [&str; 3] = ["tenant_id", "cdf_cluster", BASE_URL];

/// Resolves secret scopes and connection arguments to projects, for one user and call site.
#[derive(Clone, Copy)]
pub(crate) struct CredentialResolver<'a> {
    context: &'a StatementContext,
    pub access: AccessControl<'a>,
    /// Whether the call is in the body of a stored view or function.
    pub is_stored: bool,
}

enum ConnectionArgument {
    Secret { scope: String, key: String },
    Literal(String),
    Null,
}

/// Returns the first secret scope that `arguments` reference.
pub(crate) fn find_secret_scope<'a>(arguments: impl IntoIterator<Item = &'a Expr>) -> Option<String> {
    arguments.into_iter().find_map(cdfsql_dialect::as_secret).map(|(scope, _)| scope)
}

impl<'a> CredentialResolver<'a> {
    /// Resolves for the session's own statement.
    pub fn new(context: &'a StatementContext) -> Self {
        Self { context, access: AccessControl::new(context), is_stored: false }
    }

    /// Resolves for the body of a stored view or function of `owner`.
    pub fn for_stored_definition(context: &'a StatementContext, owner: &'a Owner) -> Self {
        Self { context, access: AccessControl::for_user(context, owner), is_stored: true }
    }

    /// Connects with the credentials in `scope`, without checking privileges.
    pub fn connect_with_scope(&self, scope: &str) -> Result<Arc<Project>> {
        let settings = read_scope_settings(&self.context.snapshot, scope)?;
        self.connect_with_settings(scope, settings.clone(), settings)
    }

    /// Returns `None` if `arguments` specify no credentials.
    pub fn connect_with_arguments(
        &self,
        catalog_project: &Arc<Project>,
        implicit_scopes: &[String],
        arguments: &[(&'static str, Expr)],
    ) -> Result<Option<Arc<Project>>> {
        let provided = self.parse_connection_arguments(arguments)?;
        let scopes = provided.iter().filter_map(|(_, provided)| match provided {
            ConnectionArgument::Secret { scope, .. } => Some(scope),
            _ => None,
        });
        let scope = match scopes.unique_by(|scope| scope.to_lowercase()).collect_vec()[..] {
            [] if provided.is_empty() => return Ok(None),
            [] => return self.connect_with_literals(catalog_project, &provided).map(Some),
            [scope] => scope,
            [first, second, ..] => {
                let message = format!("one call cannot take secrets from both {first} and {second}");
                return Err(build_invalid_error(message)
                    .with_hint("a scope's secrets go only to the hosts that it names"));
            }
        };
        let is_implicit =
            implicit_scopes.iter().any(|implicit_scope| equals_ignore_case(implicit_scope, scope));
        let stored = if is_implicit {
            catalog_project.client.config().to_keys()
        } else {
            self.access.require_scope(scope)?;
            read_scope_settings(&self.context.snapshot, scope)?
        };
        let mut settings = stored.clone();
        for (name, provided) in &provided {
            match provided {
                ConnectionArgument::Secret { key, .. } if normalize_key(key) == *name => {}
                // Any other argument becomes part of a URL, or is echoed when authentication fails.
                ConnectionArgument::Secret { key, .. } if *name != CLIENT_SECRET => {
                    return Err(build_invalid_error(format!("{name} cannot come from the secret {key}"))
                        .with_hint(format!(
                            "store it under the key {name}, and pass SECRET('{scope}', '{name}')"
                        )));
                }
                ConnectionArgument::Secret { key, .. } => {
                    let unknown = || format!("secret scope {scope} has no key {key}");
                    let value = stored
                        .get(&normalize_key(key))
                        .ok_or_else(|| Error::new(ErrorKind::UnknownObject, unknown()))?;
                    settings.insert(CLIENT_SECRET.to_owned(), value.clone());
                }
                ConnectionArgument::Literal(value)
                    if HOST_ARGUMENTS.contains(name) && !has_setting_value(&stored, name, value) =>
                {
                    return Err(build_permission_error(format!(
                        "{name} would send the secrets of {scope} to a host that it does not name"
                    ))
                    .with_hint(format!("omit {name}, or store it in the scope")));
                }
                ConnectionArgument::Literal(value) => {
                    _ = settings.insert((*name).to_owned(), value.as_str().into())
                }
                ConnectionArgument::Null => {}
            }
        }
        if is_implicit
            && settings.iter().all(|(key, value)| has_setting_value(&stored, key, value.expose_secret()))
        {
            return Ok(Some(catalog_project.clone()));
        }
        self.connect_with_settings(scope, settings, stored).map(Some)
    }

    /// Validates the connection arguments, and omits those that are equivalent to no argument.
    fn parse_connection_arguments(
        &self,
        arguments: &[(&'static str, Expr)],
    ) -> Result<Vec<(&'static str, ConnectionArgument)>> {
        let mut provided = Vec::new();
        for (name, value) in arguments {
            if let Some((scope, key)) = cdfsql_dialect::as_secret(value) {
                provided.push((*name, ConnectionArgument::Secret { scope, key }));
                continue;
            }
            let is_unbound = value.exists(|node| Ok(matches!(node, Expr::Placeholder(_))))?;
            let value = match evaluate_constant(value, &self.context.get_query_properties())? {
                // The statement is only being described.
                _ if is_unbound && !self.is_stored => return Ok(Vec::new()),
                Some(value) if !is_unbound => value,
                _ => {
                    return Err(build_invalid_error(format!(
                        "{name} must be SECRET(scope, key) or a constant"
                    )));
                }
            };
            match value.try_as_str().flatten().map(str::trim) {
                Some("") if *name == BASE_URL => {}
                _ if value.is_null() && *name == BASE_URL => {}
                _ if value.is_null() => provided.push((*name, ConnectionArgument::Null)),
                _ if !self.is_stored
                    && !self.context.session.allows_literal_credentials.load(Ordering::Relaxed) =>
                {
                    return Err(build_permission_error(format!(
                        "this session cannot pass {name} as a literal"
                    ))
                    .with_hint("omit the connection arguments"));
                }
                _ if !self.access.is_administrator() => {
                    return Err(build_permission_error(format!(
                        "only the administrator may give {name} as a literal"
                    ))
                    .with_hint("omit the connection arguments, or pass SECRET(scope, key)"));
                }
                _ if self.is_stored && *name == CLIENT_SECRET => {
                    return Err(build_invalid_error(
                        "a stored view or function cannot contain a literal client_secret",
                    )
                    .with_hint(
                        "store it with `cdfsql secret put`, and pass SECRET(scope, 'client_secret')",
                    ));
                }
                Some(text) if !text.is_empty() => {
                    provided.push((*name, ConnectionArgument::Literal(text.to_owned())))
                }
                _ => return Err(build_invalid_error(format!("{name} must be a non-empty string"))),
            }
        }
        let nulls = provided
            .iter()
            .filter(|(_, provided)| matches!(provided, ConnectionArgument::Null))
            .map(|(name, _)| *name);
        match nulls.collect_vec()[..] {
            [] => {}
            // A positional call passes NULL for all credentials to reach the arguments after them.
            ref all if all.len() == CREDENTIAL_ARGUMENT_COUNT => {
                provided.retain(|(_, provided)| !matches!(provided, ConnectionArgument::Null))
            }
            [name, ..] => {
                return Err(build_invalid_error(format!("the argument {name} is NULL"))
                    .with_hint("give it a value, or omit all credentials to use the catalog's connection"));
            }
        }
        Ok(provided)
    }

    /// Literals with the catalog's hosts override its settings. Any others must be complete credentials.
    fn connect_with_literals(
        &self,
        catalog_project: &Arc<Project>,
        provided: &[(&str, ConnectionArgument)],
    ) -> Result<Arc<Project>> {
        let literals = provided.iter().filter_map(|(name, provided)| match provided {
            ConnectionArgument::Literal(value) => Some((*name, value.as_str())),
            _ => None,
        });
        let (mut settings, mut secrets) =
            (catalog_project.client.config().to_keys(), catalog_project.secrets.clone());
        if literals.clone().all(|(name, value)| has_setting_value(&settings, name, value)) {
            return Ok(catalog_project.clone());
        }
        if literals
            .clone()
            .any(|(name, value)| HOST_ARGUMENTS.contains(&name) && !has_setting_value(&settings, name, value))
        {
            (settings, secrets) = Default::default();
        }
        for (name, value) in literals {
            settings.insert(name.to_owned(), value.into());
            if name == CLIENT_SECRET {
                settings.retain(|key, _| key != "token" && key != "login_flow");
                secrets.push(value.into());
            }
        }
        let project = self.context.engine.client_cache().get_or_create_project(settings, secrets)?;
        self.context.guard.register_project(&project);
        Ok(project)
    }

    fn connect_with_settings(
        &self,
        scope: &str,
        settings: ConnectionSettings,
        stored: ConnectionSettings,
    ) -> Result<Arc<Project>> {
        let project = self
            .context
            .engine
            .client_cache()
            .get_or_create_project(settings, stored.into_values().collect());
        let project = project.map_err(|error| error.with_context(format!("secret scope {scope}")))?;
        self.context.guard.register_project(&project);
        Ok(project)
    }
}

fn has_setting_value(settings: &ConnectionSettings, name: &str, value: &str) -> bool {
    let normalize = |text: &str| text.trim().trim_end_matches('/').to_owned();
    settings.get(name).is_some_and(|stored_value| normalize(stored_value.expose_secret()) == normalize(value))
}

fn build_invalid_error(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
