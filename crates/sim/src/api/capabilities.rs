//! The capabilities that endpoints require, and those that the client has.

use super::{ApiError, ApiResult};
use crate::Options;

/// Each access control list, with the path prefix of the endpoints that it protects.
pub const ACCESS_CONTROL_LISTS: [(&str, &str); 11] = [
    ("dataModelInstancesAcl", "/models/instances"),
    ("dataModelsAcl", "/models"),
    ("timeSeriesAcl", "/timeseries"),
    ("rawAcl", "/raw"),
    ("assetsAcl", "/assets"),
    ("eventsAcl", "/events"),
    ("filesAcl", "/files"),
    ("sequencesAcl", "/sequences"),
    ("relationshipsAcl", "/relationships"),
    ("labelsAcl", "/labels"),
    ("datasetsAcl", "/datasets"),
];

/// Returns the actions of `acl` that the client may perform.
pub fn list_granted_actions(acl: &str, options: &Options) -> Vec<&'static str> {
    let actions: &[&'static str] = if acl == "rawAcl" { &["READ", "LIST"] } else { &["READ"] };
    let missing = &options.missing_capabilities;
    let is_granted = |action: &&str| !missing.contains(acl) && !missing.contains(&format!("{acl}:{action}"));
    actions.iter().copied().filter(is_granted).collect()
}

/// Returns HTTP 403 unless the client may call the endpoint at `path`.
pub fn require_capability(path: &str, options: &Options) -> ApiResult<()> {
    let Some((acl, _)) = ACCESS_CONTROL_LISTS.iter().find(|(_, prefix)| path.starts_with(prefix)) else {
        return Ok(());
    };
    // Only `/raw/dbs` and `/raw/dbs/{database}/tables` are this short.
    let action = if *acl == "rawAcl" && path.matches('/').count() <= 4 { "LIST" } else { "READ" };
    match list_granted_actions(acl, options).contains(&action) {
        true => Ok(()),
        false => Err(ApiError::new(403, "Forbidden")),
    }
}
