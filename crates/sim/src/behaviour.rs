//! Switches for the points on which CDF's documentation is silent.

use crate::Result;
use crate::settings::{build_unknown_setting_error, parse_switch};

macro_rules! switches {
    ($($(#[doc = $doc:literal])+ $name:ident,)+) => {
        /// One switch for each behaviour that only a live project could confirm. Off is the more likely one.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Behaviour {
            $($(#[doc = $doc])+ pub $name: bool,)+
        }

        impl Behaviour {
            pub const NAMES: &[&str] = &[$(stringify!($name)),+];

            fn switch(&mut self, name: &str) -> Option<&mut bool> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)+
                    _ => None,
                }
            }

            fn all_on() -> Self {
                Self { $($name: true,)+ }
            }
        }
    };
}

switches! {
    /// `not` matches an instance that lacks the property, where SQL would not.
    not_matches_missing,
    /// A `range` on `space` or `externalId` is a 400.
    id_ranges_refused,
    /// A `range` on `space` or `externalId` is a 408, unless `id_ranges_refused` is on.
    id_ranges_time_out,
    /// `space` and `externalId` compare as in a dictionary, and not byte by byte.
    ids_in_dictionary_order,
    /// A `range` on text compares bytes, whatever the property's collation.
    text_ranges_ignore_collation,
    /// `prefix` ignores letter case.
    prefix_ignores_case,
    /// `prefix` reads `%`, `_` and `\` as LIKE does.
    prefix_has_wildcards,
    /// A float32 is widened for comparison, and the literal is not rounded.
    float32_widened,
    /// `in` on an enum is a 400.
    enum_in_refused,
    /// Enum values compare in the order of their declaration, and not as text.
    enums_in_declared_order,
    /// A filter on a JSON value or on a time series, file or sequence reference is a 400.
    opaque_filters_refused,
    /// A filter on `createdTime` or `lastUpdatedTime` is a 400.
    time_filters_refused,
    /// Such a filter is a 408. With both switches on, `createdTime` is a 400 and `lastUpdatedTime` a 408.
    time_filters_time_out,
    /// A sort that no cursorable index serves still gives a cursor.
    unindexed_sorts_have_cursors,
    /// Such a sort of more than 5,000 instances is a 408.
    unindexed_sorts_time_out,
    /// A full last page has a cursor, which leads to an empty page.
    full_last_page_has_cursor,
    /// Missing properties and finished cursors are sent as `null`.
    explicit_nulls,
    /// Whole floats lose their `.0`, and timestamps always have three decimals.
    other_spellings,
    /// On `/aggregate`, `not` skips an instance that lacks the property.
    aggregate_not_skips_missing,
    /// On `/aggregate`, an empty list exists.
    aggregate_empty_lists_exist,
    /// `/aggregate` rejects every filter that no official tool is known to send to it.
    aggregate_rare_filters_refused,
    /// On `/aggregate`, more than 100 values in one filter are a 500.
    aggregate_long_lists_fail,
    /// `/aggregate` ignores a view's own filter.
    aggregate_ignores_view_filter,
    /// `/aggregate` does not see text of more than 256 bytes.
    aggregate_skips_long_text,
    /// `/aggregate` folds text keys to lower case.
    aggregate_keys_folded,
    /// Instances that lack a key form a group without that key, and are not dropped.
    null_groups_kept,
    /// The groups with the highest keys survive the limit, and not the largest ones.
    groups_survive_by_key,
    /// Aggregates of integers are exact integers, and not doubles.
    integer_aggregates_exact,
    /// A `sum` or `count` of nothing has no value, and is not 0.
    empty_aggregates_lack_value,
    /// On `/sync` only, a filter on `createdTime` or `lastUpdatedTime` is a 408.
    sync_time_filters_time_out,
    /// A `/sync` page lists its changes newest first.
    sync_newest_first,
    /// `/sync` reports every version since the cursor, and not only the last.
    sync_repeats_old_versions,
    /// `/sync` does not share the concurrency limit of instance reads.
    sync_has_own_concurrency_limit,
    /// An expired `/sync` cursor is a 500, and not a 400.
    expired_cursors_fail,
    /// A tombstone has no properties, so it fails property filters.
    tombstones_lack_properties,
    /// The edges of a deleted node disappear without tombstones.
    cascaded_edges_lack_tombstones,
    /// Direct relations to a deleted node are cleared, and `/sync` does not report that.
    deletes_clear_relations,
    /// The latest datapoint may lie exactly at `before`.
    latest_includes_before,
    /// `discreteVariance` is that of a sample, and not of a population.
    sample_variance,
    /// An unknown id in `dataSetIds`, `assetSubtreeIds` or `parentExternalIds` is a 400.
    classic_unknown_ids_refused,
    /// Classic filters on text and metadata ignore letter case, as those on event metadata always do.
    classic_filters_ignore_case,
    /// A classic range filter matches an item that lacks the field.
    classic_ranges_match_missing,
    /// A classic count is only half of the true number.
    classic_counts_approximate,
    /// The columns of sequence rows come in another order than the requested one.
    sequence_columns_reordered,
    /// A RAW row that has none of the requested `columns` is left out.
    raw_projection_drops_rows,
    /// A RAW cursor does not keep the time bounds of the request that returned it.
    raw_cursors_forget_time_bounds,
    /// A missing RAW database or table is a 400, and not a 404.
    raw_missing_tables_refused,
}

impl Behaviour {
    /// Turns on every switch except `aggregate_keys_folded`, under which a client pushes down no grouping
    /// by a string and so would not exercise the other switches.
    pub fn with_opposite_defaults() -> Self {
        Self { aggregate_keys_folded: false, ..Self::all_on() }
    }

    /// Sets the switch `name` from text such as `on` or `false`.
    pub fn set_switch(&mut self, name: &str, value: &str) -> Result<()> {
        *self.switch(name).ok_or_else(|| build_unknown_setting_error(name, Self::NAMES))? =
            parse_switch(name, value)?;
        Ok(())
    }
}
