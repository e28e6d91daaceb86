//! Instances in global spaces, such as CogniteUnit's. CDF returns them only to a filter that names their space.

use super::pager::Pager;
use crate::{Filter, InstanceField, InstanceRead, InstanceSource, Reader, Result, Value};

/// The filter for the global spaces, unless no row that matches `filter` can be in one.
pub(crate) async fn build_global_space_filter(
    reader: &Reader,
    source: &InstanceSource,
    filter: &Filter,
) -> Result<Option<Filter>> {
    if !source.view.as_ref().is_some_and(|view| view.may_hold_global_instances) {
        return Ok(None);
    }
    let spaces = reader.client.load_global_spaces().await?;
    Ok((!excludes_spaces(filter, &spaces)).then(|| Filter::from_strings(InstanceField::Space, spaces.iter())))
}

fn excludes_spaces(filter: &Filter, spaces: &[String]) -> bool {
    let is_outside_spaces = |value: &Value| match value {
        Value::Text(space) => !spaces.contains(space),
        Value::Instance(id) => !spaces.contains(&id.space),
        _ => false,
    };
    match filter {
        Filter::Nothing => true,
        Filter::And(terms) => terms.iter().any(|term| excludes_spaces(term, spaces)),
        Filter::Or(terms) => terms.iter().all(|term| excludes_spaces(term, spaces)),
        Filter::Equals(InstanceField::Space | InstanceField::Identity, value) => is_outside_spaces(value),
        Filter::In(InstanceField::Space | InstanceField::Identity, values) => {
            values.iter().all(is_outside_spaces)
        }
        _ => false,
    }
}

/// Whether `source` has any row in `spaces`. Few views do, so the cached result saves later requests.
pub(crate) async fn has_rows_in_spaces(
    reader: &Reader,
    source: &InstanceSource,
    spaces: &Filter,
) -> Result<bool> {
    let cache = &reader.client.cache.has_global_instances;
    if let Some(present) = cache.get(source) {
        return Ok(present);
    }
    let pager = Pager::new(reader, InstanceRead::new(source.clone(), Vec::new())).with_filter(spaces.clone());
    let present = pager.fetch_nonempty_page(None, 1).await?.batch.num_rows() > 0;
    cache.insert(source.clone(), present);
    Ok(present)
}

/// Whether a request with this filter alone could miss rows.
pub(crate) async fn may_miss_global_rows(
    reader: &Reader,
    source: &InstanceSource,
    filter: &Filter,
) -> Result<bool> {
    match build_global_space_filter(reader, source, filter).await? {
        Some(spaces) => has_rows_in_spaces(reader, source, &spaces).await,
        None => Ok(false),
    }
}
