//! Bound statements and SQL cursors, which share one namespace.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::scalar::ScalarValue;

use super::cursor::Cursor;
use super::statement::PreparedStatement;
use crate::error::{SqlError, SqlResult, code};
use crate::postgres::values::{Column, Formats};

const MAX_PORTALS: usize = 100;

/// A statement with its bound parameters and its execution state.
pub(super) struct Portal {
    pub prepared: Arc<PreparedStatement>,
    pub parameters: Vec<ScalarValue>,
    pub formats: Formats,
    pub state: PortalState,
    /// Which kind of request needs a RowDescription once the columns are known.
    pub pending_description: PendingDescription,
    /// Declared `WITH HOLD`: it outlives its transaction, if that commits.
    pub is_held: bool,
    /// For `parameters`.
    pub _memory: Option<MemoryReservation>,
    /// Increases with each portal of a connection, so that a rollback can find the newer ones.
    sequence_number: u64,
}

pub(super) enum PortalState {
    Ready,
    Reading(Cursor),
    Fetching { cursor: String, remaining: Option<u64> },
    Done { tag: String },
}

#[derive(Default, PartialEq)]
pub(super) enum PendingDescription {
    #[default]
    NotRequested,
    SimpleQuery,
    /// Unlike a simple query, this gets NoData if there are no columns.
    ExtendedQuery,
}

/// A portal is taken out while it runs, so that cancellation drops it.
#[derive(Default)]
pub(super) struct Portals {
    by_name: HashMap<String, Portal>,
    pub next_sequence_number: u64,
}

impl Portals {
    pub fn create_portal(
        &mut self,
        prepared: Arc<PreparedStatement>,
        parameters: Vec<ScalarValue>,
        formats: Formats,
    ) -> Portal {
        self.next_sequence_number += 1;
        Portal {
            prepared,
            parameters,
            formats,
            state: PortalState::Ready,
            pending_description: PendingDescription::NotRequested,
            is_held: false,
            _memory: None,
            sequence_number: self.next_sequence_number - 1,
        }
    }

    pub fn check_name_available(&self, name: &str) -> SqlResult<()> {
        if !name.is_empty() && self.by_name.contains_key(name) {
            return Err(SqlError::new(code::DUPLICATE_PORTAL, format!("cursor \"{name}\" already exists")));
        }
        if !name.is_empty() && self.by_name.len() >= MAX_PORTALS {
            let message = format!("a connection may have at most {MAX_PORTALS} open cursors");
            return Err(
                SqlError::new(code::LIMIT_EXCEEDED, message).with_hint("close those that are not needed")
            );
        }
        Ok(())
    }

    pub fn insert_portal(&mut self, name: String, portal: Portal) {
        self.by_name.insert(name, portal);
    }

    pub fn take_portal(&mut self, name: &str) -> SqlResult<Portal> {
        self.by_name.remove(name).ok_or_else(|| build_unknown_portal_error(name))
    }

    pub fn get_cursor_columns(&self, name: &str) -> SqlResult<Vec<Column>> {
        match self.by_name.get(name).map(|portal| &portal.state) {
            Some(PortalState::Reading(cursor)) => Ok(cursor.columns.clone()),
            _ => Err(build_unknown_portal_error(name)),
        }
    }

    pub fn has_open_result(&self) -> bool {
        self.by_name
            .values()
            .any(|portal| matches!(&portal.state, PortalState::Reading(cursor) if cursor.is_open()))
    }

    pub fn close_portal(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    pub fn close_unless_held(&mut self) {
        self.by_name.retain(|_, portal| portal.is_held);
    }

    /// Closes the portals whose sequence number is at least `sequence_number`.
    pub fn close_since(&mut self, sequence_number: u64) {
        self.by_name.retain(|_, portal| portal.sequence_number < sequence_number);
    }
}

pub(super) fn build_unknown_portal_error(name: &str) -> SqlError {
    SqlError::new(code::UNKNOWN_PORTAL, format!("cursor \"{name}\" does not exist"))
}
