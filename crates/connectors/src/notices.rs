//! Notices about ids that cannot match, which are valid SQL and return no rows.

use cdfsql_cdf::SeriesId;
use cdfsql_planner::{Notice, NoticeSink};
use itertools::Itertools;

/// The number of ids that a notice quotes.
const MAX_QUOTED_IDS: usize = 3;

/// Reports the first of `values`, which are compared with the instance id column `column_name`, that has no colon.
pub(crate) fn report_ids_without_space<'a>(
    column_name: &str,
    values: impl IntoIterator<Item = &'a str>,
    notices: &NoticeSink,
) {
    if let Some(value) = values.into_iter().find(|value| !value.contains(':')) {
        let message = format!("'{value}' has no colon, so it matches no {column_name}");
        let hint = format!("write 'space:{value}', or compare it with the external id column");
        notices.push(Notice::new(message).with_hint(hint));
    }
}

/// Reports the series that CDF does not know, if there are any.
pub(crate) fn report_unknown_series(ids: &[SeriesId], notices: &NoticeSink) {
    let quoted_ids = ids.iter().take(MAX_QUOTED_IDS).join(", ");
    let message = match ids.len() {
        0 => return,
        1 => format!("1 time series does not exist: {quoted_ids}"),
        count if count <= MAX_QUOTED_IDS => format!("{count} time series do not exist: {quoted_ids}"),
        count => format!("{count} time series do not exist, including {quoted_ids}"),
    };
    let query = match ids[0] {
        SeriesId::Instance(_) => "SELECT instance_id, name FROM CogniteTimeSeries",
        SeriesId::Classic(_) => "SELECT id, externalId, name FROM _cdf.timeseries",
    };
    notices.push(Notice::new(message).with_hint(format!("look up the ids with {query}")));
}

/// Reports a classic series that a table lacks because of its type.
pub(crate) fn report_series_of_other_type(id: &SeriesId, is_string: bool, notices: &NoticeSink) {
    let (type_name, table) =
        if is_string { ("string", "stringdatapoints") } else { ("numeric", "datapoints") };
    let notice = Notice::new(format!("the time series {id} is a {type_name} series, so it has no rows here"));
    notices.push(notice.with_hint(format!("its points are in _cdf.{table}")));
}
