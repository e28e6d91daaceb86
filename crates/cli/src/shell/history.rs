//! The shell's history: an owner-only file that never receives a password or a secret.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cdfsql_common::owner_only;
use cdfsql_engine::Session;
use cdfsql_engine::editing::may_contain_secret;
use reedline::{FileBackedHistory, HistoryItem, HistoryItemId, HistorySessionId, Result, SearchQuery};

use crate::terminal::print_message;

const FILE_NAME: &str = "history";
const CAPACITY: usize = 2000;

pub struct History {
    entries: FileBackedHistory,
    session: Arc<Session>,
}

impl History {
    pub fn open_history(home_directory: &Path, session: Arc<Session>) -> Self {
        let entries = open_file(home_directory).unwrap_or_else(|error| {
            print_message(format_args!(
                "the history will not be saved in {}: {error}",
                home_directory.display()
            ));
            FileBackedHistory::default()
        });
        Self { entries, session }
    }
}

fn open_file(home_directory: &Path) -> io::Result<FileBackedHistory> {
    let path = home_directory.join(FILE_NAME);
    owner_only::open_or_create_file(&path)?;
    FileBackedHistory::with_file(CAPACITY, path).map_err(io::Error::other)
}

impl reedline::History for History {
    fn save(&mut self, item: HistoryItem) -> Result<HistoryItem> {
        if may_contain_secret(&item.command_line, self.session.dialect()) {
            Ok(item)
        } else {
            self.entries.save(item)
        }
    }

    fn load(&self, id: HistoryItemId) -> Result<HistoryItem> {
        self.entries.load(id)
    }

    fn count(&self, query: SearchQuery) -> Result<i64> {
        self.entries.count(query)
    }

    fn search(&self, query: SearchQuery) -> Result<Vec<HistoryItem>> {
        self.entries.search(query)
    }

    fn update(&mut self, id: HistoryItemId, updater: &dyn Fn(HistoryItem) -> HistoryItem) -> Result<()> {
        self.entries.update(id, updater)
    }

    fn clear(&mut self) -> Result<()> {
        self.entries.clear()
    }

    fn delete(&mut self, id: HistoryItemId) -> Result<()> {
        self.entries.delete(id)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.entries.sync()
    }

    fn session(&self) -> Option<HistorySessionId> {
        None
    }
}
