use std::io::IsTerminal;
use std::path::Path;

use cdfsql_cdf::{Config, SecretString};
use cdfsql_store::{Error, IfExists, Owner, Securable, Store};

use crate::arguments::SecretCommand;
use crate::error::{CliError, Result, print_line};
use crate::input;
use crate::terminal::{escape_text, print_message};

const MAX_SECRET_BYTES: usize = 128 << 10;

pub fn run_secret_command(command: SecretCommand, home_directory: &Path) -> Result<()> {
    let store = Store::open(home_directory)?;
    match command {
        SecretCommand::Import { scope, file, replace } => import_scope(&store, &scope, &file, replace),
        SecretCommand::Put { refused, .. } if !refused.is_empty() => Err(CliError::from_usage_error(
            "a value cannot be an argument, which other users and the shell's history see",
        )
        .with_hint("leave it out to be asked for it, pipe it in, or use --file")),
        SecretCommand::Put { scope, key, file, .. } => put_secret(&store, &scope, &key, file.as_deref()),
        SecretCommand::List { scope } => list_secrets(&store, scope.as_deref()),
        SecretCommand::Delete { scope, key } => delete_secret(&store, &scope, key.as_deref()),
    }
}

fn import_scope(store: &Store, scope: &str, file: &Path, replace: bool) -> Result<()> {
    let values = Config::read_keys_from_file(file)?;
    if values.is_empty() {
        return Err(CliError::from_usage_error(format!(
            "{} contains no connection settings",
            file.display()
        )));
    }
    store.run_transaction(|transaction| {
        transaction.create_scope(scope, &Owner::Administrator, IfExists::Skip)?;
        let existing_keys = transaction.get_scope(scope).into_iter().flat_map(|scope| scope.iter_keys());
        let dropped_keys: Vec<&str> = existing_keys.filter(|key| !values.contains_key(*key)).collect();
        if !replace && !dropped_keys.is_empty() {
            let message = format!(
                "the scope {scope} has keys that {} lacks: {}",
                file.display(),
                dropped_keys.join(", ")
            );
            return Err(CliError::from_usage_error(message).with_hint("pass --replace to delete them"));
        }
        Ok(transaction.set_secrets(scope, &values)?)
    })?;
    print_message(format_args!(
        "stored in {scope}: {}",
        values.keys().cloned().collect::<Vec<_>>().join(", ")
    ));
    if let Err(error) = Config::from_keys(values) {
        print_message(format_args!("the scope is not a complete connection yet: {error}"));
    }
    Ok(())
}

fn put_secret(store: &Store, scope: &str, key: &str, file: Option<&Path>) -> Result<()> {
    let text = match file {
        None if std::io::stdin().is_terminal() => {
            rpassword::prompt_password(format!("{}: ", escape_text(key)))?
        }
        _ => input::read_input(file.unwrap_or(Path::new(input::STANDARD_INPUT)), MAX_SECRET_BYTES)?,
    };
    // `echo` and editors append a newline, which is not part of the value.
    let value = text.trim_end_matches(['\r', '\n']);
    if value.is_empty() {
        return Err(CliError::from_usage_error("the value is empty"));
    }
    store.run_transaction(|transaction| {
        transaction.create_scope(scope, &Owner::Administrator, IfExists::Skip)?;
        transaction.put_secret(scope, key, &SecretString::from(value))
    })?;
    print_message(format_args!("stored in {scope}: {key}"));
    Ok(())
}

fn list_secrets(store: &Store, scope: Option<&str>) -> Result<()> {
    let snapshot = store.read_snapshot()?;
    let names: Vec<&str> = match scope {
        None => snapshot.iter_scopes().map(|scope| scope.name.as_str()).collect(),
        Some(name) => {
            let build_not_found_error = || Error::NotFound { kind: "secret scope", name: name.to_owned() };
            snapshot.get_scope(name).ok_or_else(build_not_found_error)?.iter_keys().collect()
        }
    };
    names.into_iter().map(escape_text).try_for_each(print_line)
}

fn delete_secret(store: &Store, scope: &str, key: Option<&str>) -> Result<()> {
    store.run_transaction(|transaction| match key {
        Some(key) => transaction.delete_secret(scope, key),
        None => transaction.drop_securable(&Securable::Scope(scope.into())),
    })?;
    print_message(key.map_or(format!("deleted {scope}"), |key| format!("deleted from {scope}: {key}")));
    Ok(())
}
