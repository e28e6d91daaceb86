//! Tabs and history, in an owner-only file of the home directory that never receives a secret.

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use cdfsql_common::owner_only::PendingFile;
use cdfsql_engine::Dialect;
use cdfsql_engine::editing::{find_statement_ranges, may_contain_secret};
use serde::{Deserialize, Serialize};

use super::error::{ApiResult, JsonBody};
use super::state::{SharedState, WorkbenchState};
use crate::error::{SqlError, SqlResult, code};

const FILE_NAME: &str = "workbench.json";
const MAX_TAB_COUNT: usize = 100;
const MAX_HISTORY_COUNT: usize = 500;
const MAX_HISTORY_ENTRY_BYTES: usize = 20_000;
const OMITTED_TEXT: &str = "/* Not saved, because it may contain a secret */";

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Workspace {
    tabs: Vec<Tab>,
    /// Newest first.
    history: Vec<HistoryEntry>,
    theme: Option<Theme>,
}

#[derive(Deserialize, Serialize)]
struct Tab {
    id: String,
    title: String,
    sql: String,
}

#[derive(Deserialize, Serialize)]
struct HistoryEntry {
    sql: String,
    started_at_ms: i64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Theme {
    Light,
    Dark,
}

/// Only changes are sent, so that two windows do not overwrite each other's tabs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WorkspaceUpdate {
    save_tabs: Vec<Tab>,
    remove_tab: Option<String>,
    add_history: Option<HistoryEntry>,
    clear_history: bool,
    theme: Option<Theme>,
}

pub(super) async fn load_workspace(State(state): SharedState) -> ApiResult<Json<Workspace>> {
    Ok(Json(access_file(state, read_workspace).await?))
}

pub(super) async fn update_workspace(
    State(state): SharedState,
    update: JsonBody<WorkspaceUpdate>,
) -> ApiResult<StatusCode> {
    let (Json(update), dialect) = (update?, state.session.dialect());
    let write_update = move |path: &Path| {
        let mut workspace = read_workspace(path)?;
        workspace.apply_update(update, dialect)?;
        let file = PendingFile::new(path)?;
        file.as_file().write_all(&serde_json::to_vec(&workspace)?)?;
        file.commit_replacing()
    };
    access_file(state, write_update).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn access_file<T: Send + 'static>(
    state: Arc<WorkbenchState>,
    operation: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> SqlResult<T> {
    let task = tokio::task::spawn_blocking(move || {
        let _guard = state.workspace_lock.lock();
        let path = state.service.engine.options().home_directory.join(FILE_NAME);
        operation(&path)
            .map_err(|error| SqlError::new(code::IO_ERROR, format!("{}: {error}", path.display())))
    });
    task.await.map_err(SqlError::internal_error)?
}

fn read_workspace(path: &Path) -> io::Result<Workspace> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Workspace::default()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

impl Workspace {
    fn apply_update(&mut self, update: WorkspaceUpdate, dialect: Dialect) -> io::Result<()> {
        self.tabs.retain(|tab| Some(&tab.id) != update.remove_tab.as_ref());
        for tab in update.save_tabs {
            let tab = Tab { sql: omit_secrets(&tab.sql, dialect), ..tab };
            match self.tabs.iter().position(|saved| saved.id == tab.id) {
                Some(index) => self.tabs[index] = tab,
                None if self.tabs.len() < MAX_TAB_COUNT => self.tabs.push(tab),
                None => return Err(io::Error::other(format!("at most {MAX_TAB_COUNT} tabs can be saved"))),
            }
        }
        if update.clear_history {
            self.history.clear();
        }
        if let Some(entry) = update.add_history
            && entry.sql.len() <= MAX_HISTORY_ENTRY_BYTES
            && !has_secret_in_any_dialect(&entry.sql)
        {
            self.history.retain(|earlier| earlier.sql != entry.sql);
            self.history.insert(0, entry);
            self.history.truncate(MAX_HISTORY_COUNT);
        }
        self.theme = update.theme.or(self.theme.take());
        Ok(())
    }
}

/// A script can change its dialect, which changes where its strings end.
fn has_secret_in_any_dialect(sql: &str) -> bool {
    [Dialect::Databricks, Dialect::Postgres].into_iter().any(|dialect| may_contain_secret(sql, dialect))
}

/// Replaces each statement that may contain a secret, and each such run of comments between statements.
fn omit_secrets(sql: &str, dialect: Dialect) -> String {
    let boundaries =
        find_statement_ranges(sql, dialect).into_iter().flat_map(|range| [range.start, range.end]);
    let (mut saved, mut start) = (String::new(), 0);
    for (index, end) in boundaries.chain([sql.len()]).enumerate() {
        let (text, is_statement) = (&sql[start..end], index % 2 == 1);
        // A statement that is commented out has no tokens, so its comment markers are removed first.
        let uncommented = text.replace("--", ";").replace("/*", ";");
        if has_secret_in_any_dialect(text) || has_secret_in_any_dialect(&uncommented) {
            saved += &match (is_statement, start) {
                (true, _) => OMITTED_TEXT.to_owned(),
                (false, 0) => format!("{OMITTED_TEXT}\n"),
                (false, _) => format!(";\n{OMITTED_TEXT}\n"),
            };
        } else {
            saved += text;
        }
        start = end;
    }
    saved
}
