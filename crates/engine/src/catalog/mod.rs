//! Catalogs, their schemas, and the tables and functions of each schema.

mod cdf_ids;
mod load_metadata;
mod objects;
mod raw_schemas;
mod relations;
mod resolver;
mod search_path;

pub(crate) use self::load_metadata::{
    get_function_metadata, get_table_metadata, load_catalog_metadata, load_object_metadata,
};
pub(crate) use self::objects::{Catalog, CatalogEntry, CatalogObject, Namespace, ObjectSource};
pub(crate) use self::resolver::CatalogResolver;
