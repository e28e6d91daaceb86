//! The defaults that a statement's predicates override: a function's time range, and reading only Good points.

use cdfsql_planner::connector::ColumnUsage;

use super::tables::{ColumnKind, Parameter, PendingDefaults, SeriesSource, SeriesTable};

impl SeriesSource {
    pub(super) fn has_pending_default(&self, kind: ColumnKind) -> bool {
        match kind {
            ColumnKind::Timestamp => !self.pending_defaults.range_parameters.is_empty(),
            ColumnKind::StatusCode | ColumnKind::StatusSymbol => self.pending_defaults.has_status_default,
            _ => false,
        }
    }

    pub(super) fn with_resolved_defaults(&self, usage: &ColumnUsage) -> Self {
        let is_constrained = |kind| usage.constrained.iter().any(|index| self.columns[*index].kind == kind);
        let is_settable = |parameter| {
            usage.settable.iter().any(|index| self.columns[*index].kind == ColumnKind::Parameter(parameter))
        };
        let is_given = |parameter| {
            self.fixed.contains_key(&parameter) || is_constrained(ColumnKind::Parameter(parameter))
        };
        let mut source = Self { pending_defaults: PendingDefaults::default(), ..self.clone() };
        if is_constrained(ColumnKind::Timestamp) {
            source.fixed.retain(|parameter, _| !self.pending_defaults.range_parameters.contains(parameter));
        }
        if !self.pending_defaults.has_status_default {
            return source;
        }
        let has_status_parameter = self.table == SeriesTable::Latest;
        if is_constrained(ColumnKind::StatusCode) || is_constrained(ColumnKind::StatusSymbol) {
            if !is_given(Parameter::IncludeBad) && !is_given(Parameter::IncludeUncertain) {
                source.fixed.insert(Parameter::IncludeBad, true.to_string());
            }
            if has_status_parameter && !is_given(Parameter::IncludeStatus) {
                source.fixed.insert(Parameter::IncludeStatus, true.to_string());
            }
        } else {
            // A caller who may set these parameters gains no row by setting them through a predicate.
            source.pending_defaults.has_status_default = is_settable(Parameter::IncludeBad)
                && (!has_status_parameter || is_settable(Parameter::IncludeStatus));
        }
        source
    }
}
