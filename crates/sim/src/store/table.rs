use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use super::{Bitmap, Column, RowOrder, Scalar, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceKind {
    Node,
    Edge,
}

impl InstanceKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Edge => "edge",
        }
    }
}

/// Instance versions that were written together and have data in the same containers.
///
/// A project only appends tables, so a table's index is also its position in the change feed.
#[derive(Clone)]
pub struct Table {
    pub kind: InstanceKind,
    pub order: RowOrder,
    /// As `space/Container`.
    pub containers: BTreeSet<String>,
    /// Base fields by their name, and properties as `space/Container/property`.
    pub columns: BTreeMap<String, Arc<Column>>,
    pub origin: Origin,
    /// When it was written, by the simulator's clock. `None` for the project's initial contents.
    pub written_ms: Option<i64>,
    /// The internal id at each position, for new versions of older instances. They keep their default order.
    pub inherited_ids: Option<Arc<[u64]>>,
    /// Disjoint sets of positions whose instances have a newer version or a tombstone.
    pub supersessions: Vec<Supersession>,
    space_counts: OnceLock<BTreeMap<String, usize>>,
}

/// The kind of write that produced a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Upsert,
    /// Its rows are tombstones.
    Delete,
    /// A side effect of another write, which the change feed does not report.
    Unreported,
}

/// Positions that the table at `table_index` has replaced.
#[derive(Clone)]
pub struct Supersession {
    pub table_index: usize,
    pub positions: Arc<[u32]>,
}

impl Table {
    pub fn new(
        kind: InstanceKind,
        order: RowOrder,
        containers: BTreeSet<String>,
        columns: BTreeMap<String, Arc<Column>>,
    ) -> Self {
        Self {
            kind,
            order,
            containers,
            columns,
            origin: Origin::Upsert,
            written_ms: None,
            inherited_ids: None,
            supersessions: Vec::new(),
            space_counts: OnceLock::new(),
        }
    }

    pub fn get_value(&self, key: &str, row_index: usize) -> &Value {
        self.columns.get(key).map_or(&Value::Null, |column| column.get_value(row_index))
    }

    /// Returns the id that determines the default order. `table_index` is this table's own index.
    pub fn get_internal_id(&self, table_index: usize, position: usize) -> u64 {
        self.inherited_ids.as_ref().map_or((table_index as u64) << 32 | position as u64, |ids| ids[position])
    }

    /// Returns the positions that no table which satisfies `applies` has replaced.
    pub fn select_current(&self, applies: impl Fn(usize) -> bool) -> Bitmap {
        let mut superseded = Bitmap::new_empty(self.order.count);
        for supersession in self.supersessions.iter().filter(|entry| applies(entry.table_index)) {
            superseded.insert_all(&supersession.positions);
        }
        superseded.into_complement()
    }

    /// Returns the positions of live instances whose column `key` equals, or has an item in, `values`.
    pub fn find_live<'a>(&self, key: &str, values: impl IntoIterator<Item = &'a Value>) -> Vec<usize> {
        let Some(column) = self.columns.get(key).filter(|_| self.origin != Origin::Delete) else {
            return Vec::new();
        };
        let mut found = Bitmap::new_empty(self.order.count);
        for value in values {
            column.find_in_range(Bound::Included(value), Bound::Included(value), None, &mut found);
        }
        let mut positions = Vec::new();
        if !found.is_empty() {
            found.intersect_with(&self.select_current(|_| true));
            found.for_each(|position| positions.push(position));
        }
        positions
    }

    /// The number of rows in each space, including superseded ones.
    pub fn count_by_space(&self) -> &BTreeMap<String, usize> {
        self.space_counts.get_or_init(|| {
            let mut spaces = BTreeMap::new();
            for (space, count) in self.columns["space"].count_values().filter(|(_, count)| *count > 0) {
                *spaces.entry(space.as_text().to_owned()).or_default() += count;
            }
            spaces
        })
    }

    /// The number of live instances in `space`.
    pub fn count_live(&self, space: &str) -> usize {
        if self.origin == Origin::Upsert && self.supersessions.is_empty() {
            return self.count_by_space().get(space).copied().unwrap_or(0);
        }
        self.find_live("space", [&Value::new_string(space)]).len()
    }
}

/// The type of a field that every instance of the kind may have.
pub fn get_base_field_type(name: &str, kind: InstanceKind) -> Option<Type> {
    let scalar = match name {
        "space" | "externalId" | "instanceType" => Scalar::Text { collated: false },
        "version" | "createdTime" | "lastUpdatedTime" | "deletedTime" => Scalar::Int64,
        "type" => Scalar::Direct,
        "startNode" | "endNode" if kind == InstanceKind::Edge => Scalar::Direct,
        _ => return None,
    };
    Some(Type { scalar, list: false })
}
