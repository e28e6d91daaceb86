//! `/list`, `/byids` and `/aggregate` of the classic resources, and the rows of sequences.

mod advanced_filter;
mod comparison;
mod endpoints;
mod filter;
mod sequence_rows;

use super::Endpoint;
use crate::Resource;

/// Returns the endpoint for a path under `/api/v1/projects/{project}`, if it belongs to a classic resource.
pub fn route_request(method: &str, path: &str) -> Option<Endpoint> {
    let (resource, operation) = path.strip_prefix('/')?.split_once('/')?;
    let resource = Resource::from_path_segment(resource).filter(|_| method == "POST")?;
    match operation {
        "list" => Some(endpoints::list_items),
        "byids" => Some(endpoints::get_items_by_ids),
        "aggregate" if resource.has_id() => Some(endpoints::count_items),
        "data/list" if resource == Resource::Sequences => Some(sequence_rows::list_rows),
        _ => None,
    }
}
