//! What a statement's access decisions depend on.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;

use cdfsql_store::{ModelId, Owner, Privilege, SchemaId, Securable};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct AccessLog {
    /// Each privilege that the statement has required so far, and of which user.
    pub required_privileges: Mutex<HashSet<(Owner, Privilege, Securable)>>,
    /// Whether the statement tests the group membership of the session's user.
    pub uses_groups: AtomicBool,
    /// The data model of each schema that the statement has resolved, for grants on all of its versions.
    pub models: Mutex<HashMap<SchemaId, ModelId>>,
}
