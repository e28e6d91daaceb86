//! What can be granted, and on what.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;

/// The key under which a catalog's contents and grants are stored.
///
/// The CDF project is part of the identity, so that nothing made on a test project applies once the
/// connection, or the catalog's secret scope, points at production.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CatalogId {
    /// The connection's `project_key`.
    pub project: String,
    /// The stored catalog, or `None` for the connection's default catalog, whose name can change.
    pub name: Option<Name>,
}

impl CatalogId {
    /// The catalog of the connection that the process was started with.
    pub fn for_connection(project: impl Into<String>) -> Self {
        Self { project: project.into(), name: None }
    }

    /// A catalog made by `CREATE CATALOG`, on the project that its scope names now.
    pub fn for_stored_catalog(project: impl Into<String>, name: &str) -> Self {
        Self { project: project.into(), name: Some(name.into()) }
    }

    /// Returns the id of the schema `name` in this catalog.
    pub fn to_schema_id(&self, name: impl Into<String>) -> SchemaId {
        SchemaId { catalog: self.clone(), name: name.into() }
    }
}

/// A stored schema, or a data model's schema, which is not stored but can have definitions and grants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaId {
    pub catalog: CatalogId,
    /// The resolved name. It is case-sensitive, because two data models may differ only in case.
    pub name: String,
}

/// All versions of a data model, present and future.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModelId {
    pub catalog: CatalogId,
    pub space: String,
    pub external_id: String,
}

impl ModelId {
    /// Returns the model's schema name without a version.
    pub fn format_name(&self) -> String {
        format!("{}_{}", self.space, self.external_id.to_lowercase())
    }
}

/// An object on which privileges can be granted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Securable {
    Catalog(CatalogId),
    Schema(SchemaId),
    /// A table that CDF provides, with a case-sensitive name. The store cannot check that it exists.
    Table(SchemaId, String),
    View(SchemaId, Name),
    Function(SchemaId, Name),
    Scope(Name),
    /// The schema of each version of a data model.
    Model(ModelId),
    /// The table of this name in each version of a data model.
    ModelTable(ModelId, String),
}

impl Securable {
    /// Returns the object type as error messages name it.
    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Catalog(_) => "catalog",
            Self::Schema(_) => "schema",
            Self::Model(_) => "data model",
            Self::Table(..) | Self::ModelTable(..) => "table",
            Self::View(..) => "view",
            Self::Function(..) => "function",
            Self::Scope(_) => "secret scope",
        }
    }

    /// Returns the schema or catalog that contains it.
    pub fn get_parent(&self) -> Option<Self> {
        match self {
            Self::Catalog(_) | Self::Scope(_) => None,
            Self::Model(model) => Some(Self::Catalog(model.catalog.clone())),
            Self::ModelTable(model, _) => Some(Self::Model(model.clone())),
            Self::Schema(schema) => Some(Self::Catalog(schema.catalog.clone())),
            Self::Table(schema, _) | Self::View(schema, _) | Self::Function(schema, _) => {
                Some(Self::Schema(schema.clone()))
            }
        }
    }

    /// Yields the securable itself, then its schema, then its catalog.
    pub fn iter_ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::get_parent)
    }

    /// For a schema or table in one version of `model`, returns the securable that covers it in all versions.
    pub fn to_all_versions(&self, model: &ModelId) -> Option<Self> {
        match self {
            Self::Schema(_) => Some(Self::Model(model.clone())),
            Self::Table(_, name) => Some(Self::ModelTable(model.clone(), name.clone())),
            _ => None,
        }
    }

    /// Yields every securable whose grants apply to this one. `model` is the data model of its schema.
    pub fn iter_grant_sources(&self, model: Option<&ModelId>) -> impl Iterator<Item = Self> {
        self.iter_ancestors()
            .flat_map(move |level| [model.and_then(|model| level.to_all_versions(model)), Some(level)])
            .flatten()
    }

    /// Returns the catalog that it is in, or `None` for a secret scope.
    pub fn get_catalog_id(&self) -> Option<CatalogId> {
        match self.iter_ancestors().last()? {
            Self::Catalog(catalog) => Some(catalog),
            _ => None,
        }
    }

    pub(crate) fn catalog_id_mut(&mut self) -> Option<&mut CatalogId> {
        match self {
            Self::Catalog(catalog) => Some(catalog),
            Self::Schema(schema)
            | Self::Table(schema, _)
            | Self::View(schema, _)
            | Self::Function(schema, _) => Some(&mut schema.catalog),
            Self::Model(model) | Self::ModelTable(model, _) => Some(&mut model.catalog),
            Self::Scope(_) => None,
        }
    }

    /// The privileges that can be granted on it: what `ALL PRIVILEGES` stands for.
    pub fn get_grantable_privileges(&self) -> &'static [Privilege] {
        use Privilege::{Create, Execute, Read, Select, Usage};
        match self {
            Self::Catalog(_) | Self::Schema(_) | Self::Model(_) => &[Usage, Select, Execute, Create],
            Self::Table(..) | Self::ModelTable(..) | Self::View(..) => &[Select],
            Self::Function(..) => &[Execute],
            Self::Scope(_) => &[Read],
        }
    }

    /// Its name inside its catalog.
    pub(crate) fn format_name(&self) -> String {
        match self {
            Self::Catalog(catalog) => catalog.name.as_deref().unwrap_or(&catalog.project).to_owned(),
            Self::Schema(schema) => schema.name.clone(),
            Self::Table(schema, name) => format!("{}.{name}", schema.name),
            Self::View(schema, name) | Self::Function(schema, name) => format!("{}.{name}", schema.name),
            Self::Scope(name) => name.to_string(),
            Self::Model(model) => model.format_name(),
            Self::ModelTable(model, name) => format!("{}.{name}", model.format_name()),
        }
    }
}

impl fmt::Display for Securable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind_name(), self.format_name())
    }
}

/// A privilege that can be granted on a [`Securable`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    Usage,
    Select,
    Execute,
    Create,
    Read,
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Usage => "USAGE",
            Self::Select => "SELECT",
            Self::Execute => "EXECUTE",
            Self::Create => "CREATE",
            Self::Read => "READ",
        })
    }
}
