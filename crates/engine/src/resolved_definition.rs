//! What is resolved when a view or function is created. Its JSON form is part of the store's format.

use std::time::Duration;

use arrow::datatypes::DataType;
use cdfsql_connectors::{ColumnInfo, ParameterInfo};
use cdfsql_dialect::{Dialect, Parameter, Parameters, RelationReference};
use cdfsql_store::{CatalogId, Definition};
use datafusion::sql::sqlparser::parser::Parser;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ResolvedDefinition {
    /// The body is always planned in this zone; otherwise a caller could shift its time filters.
    pub time_zone: String,
    /// Overrides the catalog's credentials for the body's CDF tables.
    pub secret_scope: Option<String>,
    /// Overrides the caller's `max_staleness` for the body's reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_staleness: Option<Duration>,
    /// Whether the body writes its parameters as `:name`, in which case plain identifiers are columns.
    pub uses_markers: bool,
    pub parameters: Vec<ResolvedParameter>,
    pub columns: Vec<ResolvedColumn>,
    /// Whether the column types were declared, and so are cast to, rather than inferred.
    pub casts_columns: bool,
    /// The columns of a view through which a caller may set a parameter of the table that it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameter_columns: Vec<String>,
    pub names: Vec<Binding>,
    /// Stored in `Definition::dialect`.
    #[serde(skip)]
    pub dialect: Dialect,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResolvedParameter {
    pub name: String,
    pub sql_type: String,
    pub default: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ResolvedColumn {
    pub name: String,
    pub sql_type: String,
    /// The column's name in the body, which identifies it after `*` expands to more columns.
    pub source: String,
    pub comment: Option<String>,
}

/// The object that a name in a body resolved to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub written: Vec<String>,
    pub is_function: bool,
    /// The secret scope in the call's arguments, which can disambiguate between data models.
    pub scope: Option<String>,
    pub catalog: CatalogId,
    pub schema: String,
    pub name: String,
}

impl Binding {
    pub fn matches_reference(&self, reference: &RelationReference) -> bool {
        self.written == reference.name && self.is_function == reference.is_function
    }
}

impl ResolvedDefinition {
    pub fn from_definition(definition: &Definition) -> Result<Self> {
        let build_format_error = || {
            Error::new(
                ErrorKind::Configuration,
                format!("the stored {} cannot be read", definition.to_securable()),
            )
            .with_hint("upgrade cdfsql, or create it again")
        };
        let dialect = definition.dialect.parse().map_err(|_| build_format_error())?;
        Ok(Self { dialect, ..Self::deserialize(&definition.bindings).map_err(|_| build_format_error())? })
    }

    pub fn bind_parameters(&self, function: &str, values: impl IntoIterator<Item = Parameter>) -> Parameters {
        Parameters {
            positional: Vec::new(),
            named: self.parameters.iter().map(|parameter| parameter.name.clone()).zip(values).collect(),
            function: (!self.uses_markers).then(|| function.to_owned()),
        }
    }

    /// Returns the parameters with their types and without values, to plan the body without a call.
    pub fn get_unbound_parameters(&self, function: &str) -> Result<Parameters> {
        let infos = self.get_parameter_infos(&self.time_zone)?;
        Ok(self.bind_parameters(
            function,
            infos.into_iter().map(|info| Parameter::Unbound(Some(info.data_type))),
        ))
    }

    pub fn parse_data_type(&self, sql_type: &str, time_zone: &str) -> Result<DataType> {
        let parsed =
            Parser::new(self.dialect.get_parser_dialect()).try_with_sql(sql_type)?.parse_data_type()?;
        Ok(cdfsql_dialect::resolve_data_type(&parsed, self.dialect, time_zone)?)
    }

    pub fn get_parameter_infos(&self, time_zone: &str) -> Result<Vec<ParameterInfo>> {
        let info = |parameter: &ResolvedParameter| {
            Ok(ParameterInfo {
                name: parameter.name.clone(),
                data_type: self.parse_data_type(&parameter.sql_type, time_zone)?,
            })
        };
        self.parameters.iter().map(info).collect()
    }

    /// An inferred type that has no SQL syntax is reported as a string.
    pub fn get_column_infos(&self, time_zone: &str) -> Vec<ColumnInfo> {
        let info = |column: &ResolvedColumn| ColumnInfo {
            name: column.name.clone(),
            data_type: self.parse_data_type(&column.sql_type, time_zone).unwrap_or(DataType::Utf8),
            nullable: true,
            description: column.comment.clone(),
            unit: None,
            target: None,
        };
        self.columns.iter().map(info).collect()
    }
}
