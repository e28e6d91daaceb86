//! The oids of built-in objects, and the allocation of all others.

use std::collections::HashMap;

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

pub(super) const PG_CATALOG_OID: i32 = 11;
pub(super) const DEFAULT_TABLESPACE_OID: i32 = 1663;
pub(super) const SQL_LANGUAGE_OID: i32 = 14;
pub(super) const ADMINISTRATOR_OID: i32 = 10;
pub(super) const PG_CLASS_OID: i32 = 1259;
pub(super) const PG_NAMESPACE_OID: i32 = 2615;
pub(super) const PG_PROC_OID: i32 = 1255;

/// PostgreSQL reserves lower oids for built-in objects.
const FIRST_OID: i32 = 16_384;

/// Assigns oids to schemas, tables and functions. Tools reuse an oid across queries and connections,
/// so it is a hash of the object's name, which is also stable across restarts.
#[derive(Default)]
pub(crate) struct OidAllocator(Mutex<HashMap<i32, String>>);

impl OidAllocator {
    pub(super) fn get_oid(&self, path: &[&str]) -> i32 {
        let name = path.join("\0");
        let hash = digest(&SHA256, name.as_bytes());
        let mut oid = hash.as_ref()[..4].iter().fold(0, |oid, byte| oid << 8 | i32::from(*byte));
        let mut owners = self.0.lock();
        loop {
            oid = (oid & i32::MAX).max(FIRST_OID);
            if *owners.entry(oid).or_insert_with(|| name.clone()) == name {
                return oid;
            }
            oid = oid.wrapping_add(1);
        }
    }
}
