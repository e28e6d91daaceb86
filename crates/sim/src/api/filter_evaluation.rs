//! Finds the instances that pass a filter, through the columns' indexes.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use super::property_reference::PropertyReference;
use super::{ApiResult, Service};
use crate::Project;
use crate::project::GLOBAL_SPACES;
use crate::store::{Bitmap, Column, InstanceKind, Origin, Table, Value};

const MAX_CACHE_BYTES: usize = 256 << 20;

pub enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    /// As in SQL: where the inner filter is unknown, because a value is missing, so is this.
    Not(Box<Filter>),
    /// The inner filter, but false where it is unknown.
    IsTrue(Box<Filter>),
    HasData(Vec<String>),
    Exists(PropertyReference),
    Leaf(PropertyReference, Predicate),
}

pub enum Predicate {
    /// The value, or any item of the list, is one of these.
    InList(Vec<Value>),
    Range(Bound<Value>, Bound<Value>),
    StartsWith {
        text: String,
        wildcards: bool,
    },
    ListEquals(Vec<Value>),
    ListStartsWith(Vec<Value>),
}

/// An instance version: the index of its table, and its row index and position in that table.
#[derive(Clone, Copy)]
pub struct Row {
    pub table: u32,
    pub index: u32,
    pub position: u32,
}

impl Row {
    /// The inverse of [`Self::to_address`]. `None` if `project` has no such row.
    pub fn from_address(project: &Project, address: i64) -> Option<Self> {
        let (table, position) = (u32::try_from(address >> 32).ok()?, address as u32);
        let order = project.tables.get(table as usize)?.order;
        let index = ((position as usize) < order.count).then(|| order.get_row_index(position as usize))?;
        Some(Self { table, index: index as u32, position })
    }

    /// Returns a number that identifies the row and ascends in the order of writing.
    pub fn to_address(self) -> i64 {
        i64::from(self.table) << 32 | i64::from(self.position)
    }

    pub fn get_internal_id(self, project: &Project) -> u64 {
        self.get_table(project).get_internal_id(self.table as usize, self.position as usize)
    }

    pub fn get_table(self, project: &Project) -> &Table {
        &project.tables[self.table as usize]
    }

    pub fn row_index(self) -> usize {
        self.index as usize
    }
}

/// The rows that recent requests selected, so that later pages need no filter evaluation.
#[derive(Default)]
pub struct SelectionCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    entries: HashMap<String, Arc<Vec<Row>>>,
    bytes: usize,
}

impl SelectionCache {
    pub fn get_or_select(
        &self,
        key: &str,
        select: impl FnOnce() -> ApiResult<Vec<Row>>,
    ) -> ApiResult<Arc<Vec<Row>>> {
        if let Some(rows) = self.0.lock().entries.get(key) {
            return Ok(rows.clone());
        }
        let rows = Arc::new(select()?);
        let mut cached = self.0.lock();
        if cached.bytes > MAX_CACHE_BYTES {
            *cached = CacheState::default();
        }
        cached.bytes += key.len() + size_of_val(rows.as_slice());
        cached.entries.insert(key.into(), rows.clone());
        Ok(rows)
    }
}

/// Returns the live instances that match `filter`, in the default order.
pub fn select_rows(
    service: &Service,
    kind: InstanceKind,
    filter: &Filter,
    named_spaces: &BTreeSet<String>,
) -> Vec<Row> {
    select_rows_as_of(service, kind, filter, named_spaces, service.project.tables.len())
}

/// Like [`select_rows`], in the state in which the project had `table_count` tables.
pub fn select_rows_as_of(
    service: &Service,
    kind: InstanceKind,
    filter: &Filter,
    named_spaces: &BTreeSet<String>,
    table_count: usize,
) -> Vec<Row> {
    let project = &service.project;
    let mut rows = Vec::new();
    for (table_index, table) in project.tables[..table_count].iter().enumerate() {
        if table.kind == kind && table.origin != Origin::Delete {
            let is_applied = |newer_index| newer_index < table_count;
            append_matches(service, table_index, filter, named_spaces, is_applied, &mut rows);
        }
    }
    if project.tables.iter().any(|table| table.inherited_ids.is_some()) {
        rows.sort_by_cached_key(|row| row.get_internal_id(project));
    }
    rows
}

/// Appends the readable rows of one table that match `filter`, except those that have been replaced by a
/// table whose index satisfies `is_applied`.
pub fn append_matches(
    service: &Service,
    table_index: usize,
    filter: &Filter,
    named_spaces: &BTreeSet<String>,
    is_applied: impl Fn(usize) -> bool,
    rows: &mut Vec<Row>,
) {
    let table = &service.project.tables[table_index];
    let mut found = filter.evaluate_to(table, true);
    if found.is_empty() {
        return;
    }
    found.intersect_with(&table.select_current(is_applied));
    let is_hidden = |space: &&String| {
        (GLOBAL_SPACES.contains(&space.as_str()) && !named_spaces.contains(*space))
            || service.options.unreadable_spaces.contains(*space)
    };
    let hidden_spaces = table.count_by_space().keys().filter(is_hidden).map(|space| Value::new_string(space));
    let hidden =
        Predicate::InList(hidden_spaces.collect()).find_matches(&table.columns["space"], table.order.count);
    found.intersect_with(&hidden.into_complement());
    found.for_each(|position| {
        let index = table.order.get_row_index(position) as u32;
        rows.push(Row { table: table_index as u32, index, position: position as u32 })
    });
}

impl Filter {
    /// Returns the positions at which the filter evaluates to `expected`. Unknown matches neither value.
    fn evaluate_to(&self, table: &Table, expected: bool) -> Bitmap {
        let count = table.order.count;
        let apply_polarity = |bits: Bitmap| if expected { bits } else { bits.into_complement() };
        match self {
            Self::And(children) | Self::Or(children) if matches!(self, Self::And(_)) == expected => {
                let mut found = Bitmap::new_full(count);
                // Most tables belong to other views. Testing containers first avoids building their columns.
                let (container_filters, column_filters): (Vec<_>, Vec<_>) =
                    children.iter().partition(|child| child.tests_containers());
                for child in container_filters.into_iter().chain(column_filters) {
                    if found.is_empty() {
                        break;
                    }
                    found.intersect_with(&child.evaluate_to(table, expected));
                }
                found
            }
            Self::And(children) | Self::Or(children) => {
                let mut found = Bitmap::new_empty(count);
                children.iter().for_each(|child| found.union_with(&child.evaluate_to(table, expected)));
                found
            }
            Self::Not(inner) => inner.evaluate_to(table, !expected),
            Self::IsTrue(inner) => apply_polarity(inner.evaluate_to(table, true)),
            Self::HasData(containers) => {
                let has_data = containers.iter().all(|container| table.containers.contains(container));
                apply_polarity(if has_data { Bitmap::new_full(count) } else { Bitmap::new_empty(count) })
            }
            Self::Exists(target) => apply_polarity(
                target
                    .get_column(table)
                    .map_or_else(|| Bitmap::new_empty(count), |column| column.get_validity().clone()),
            ),
            Self::Leaf(target, predicate) => {
                let Some(column) = target.get_column(table) else { return Bitmap::new_empty(count) };
                let mut found = apply_polarity(predicate.find_matches(column, count));
                if !expected {
                    found.intersect_with(column.get_validity());
                }
                found
            }
        }
    }

    fn tests_containers(&self) -> bool {
        match self {
            Self::HasData(_) | Self::IsTrue(_) => true,
            Self::And(children) => children.iter().any(Self::tests_containers),
            _ => false,
        }
    }
}

impl Predicate {
    fn find_matches(&self, column: &Column, count: usize) -> Bitmap {
        let mut found = Bitmap::new_empty(count);
        match self {
            Self::InList(values) => {
                for value in values {
                    column.find_in_range(Bound::Included(value), Bound::Included(value), None, &mut found);
                }
            }
            Self::Range(lower, upper) => {
                column.find_in_range(lower.as_ref(), upper.as_ref(), None, &mut found)
            }
            Self::StartsWith { text, wildcards } => {
                let head = text.split(['%', '_', '\\']).next().filter(|_| *wildcards).unwrap_or(text);
                let (first, last) =
                    (Value::new_string(head), Value::new_string(&format!("{head}{0}{0}{0}{0}", char::MAX)));
                let like = |value: &Value| matches_like_prefix(value.as_text(), text);
                let predicate = (head.len() < text.len()).then_some(&like as &dyn Fn(&Value) -> bool);
                column.find_in_range(Bound::Included(&first), Bound::Included(&last), predicate, &mut found);
            }
            Self::ListEquals(items) => {
                found = column.scan_values(|value| !value.is_null() && value.as_items() == items)
            }
            Self::ListStartsWith(items) => {
                found = column.scan_values(|value| !value.is_null() && value.as_items().starts_with(items));
            }
        }
        found
    }
}

/// Whether `text LIKE pattern || '%'`.
fn matches_like_prefix(text: &str, pattern: &str) -> bool {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut last_percent = None;
    loop {
        let matched = match pattern.next() {
            None => return true,
            Some('%') => {
                last_percent = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') => text.next() == pattern.next().or(Some('%')),
            expected => text.next() == expected,
        };
        if !matched {
            // Let the last `%` take one more character.
            let Some((resumed_text, resumed_pattern)) = &mut last_percent else { return false };
            if resumed_text.next().is_none() {
                return false;
            }
            (text, pattern) = (resumed_text.clone(), resumed_pattern.clone());
        }
    }
}
