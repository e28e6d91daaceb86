//! The state of one connection that catalog tables and functions read.

use std::sync::Arc;

use cdfsql_engine::{CatalogMetadata, SchemaMetadata, Session};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::objects::{TEMPORARY_SCHEMA, VisibleObjects};
use super::oids::OidAllocator;
use crate::postgres::settings::Settings;
use crate::service::{Connection, Registry};

/// Reported as the owner of every object. `SHOW GRANTS` reports the actual owners.
pub(super) const ADMINISTRATOR: &str = "administrator";

pub(crate) struct PgCatalog {
    pub(super) oids: Arc<OidAllocator>,
    pub(super) settings: Arc<Settings>,
    pub(super) registry: Arc<Registry>,
    pub(super) connection: Arc<Connection>,
    objects: Mutex<Option<Arc<VisibleObjects>>>,
}

impl PgCatalog {
    pub fn new(
        oids: Arc<OidAllocator>,
        settings: Arc<Settings>,
        registry: Arc<Registry>,
        connection: Arc<Connection>,
    ) -> Self {
        Self { oids, settings, registry, connection, objects: Mutex::default() }
    }

    pub(super) fn get_user_oid(&self) -> i32 {
        self.oids.get_oid(&["role", &self.connection.user])
    }

    pub(super) fn get_database_oid(&self, name: &str) -> i32 {
        self.oids.get_oid(&["database", name])
    }

    pub(super) async fn load_objects(&self, session: &Session) -> Result<Arc<VisibleObjects>> {
        let (metadata, schema) = (session.load_catalog_metadata().await?, session.get_setting("schema"));
        let tables = session.list_temporary_tables().await?;
        if !tables.is_empty() {
            let (name, owner) = (TEMPORARY_SCHEMA.to_owned(), self.connection.user.clone());
            let temporary = SchemaMetadata {
                name,
                description: None,
                owner,
                is_newest_model: false,
                tables,
                functions: Vec::new(),
            };
            let mut extended = CatalogMetadata::default();
            extended.catalog.clone_from(&metadata.catalog);
            extended.schemas = metadata.schemas.iter().cloned().chain([temporary]).collect();
            return Ok(Arc::new(VisibleObjects::new(Arc::new(extended), schema, &self.oids)));
        }
        let mut cached = self.objects.lock();
        cached.take_if(|objects| {
            !Arc::ptr_eq(&objects.metadata, &metadata) || objects.current_schema != schema
        });
        Ok(cached.get_or_insert_with(|| Arc::new(VisibleObjects::new(metadata, schema, &self.oids))).clone())
    }
}
