//! RAW's endpoints, and the lists of databases and tables.

use std::sync::Arc;

use serde::Deserialize;

use super::read::RawTableId;
use crate::http::{ApiRequest, Endpoint, EndpointClass, JSON_MEDIA_TYPE};
use crate::item_pages::PageRequestBuilder;
use crate::{Client, Error, ErrorKind, Result};

/// The capability that listing RAW's databases and tables needs.
pub const RAW_LIST_CAPABILITY: &str = "rawAcl:LIST";
/// The most rows in one page.
pub const MAX_RAW_PAGE_ROWS: usize = 10_000;

const DATABASES: Endpoint = Endpoint {
    path: "projects/{project}/raw/dbs",
    class: EndpointClass::Raw,
    required_capabilities: RAW_LIST_CAPABILITY,
    accept: JSON_MEDIA_TYPE,
};
const TABLES: Endpoint = Endpoint { path: "projects/{project}/raw/dbs/{}/tables", ..DATABASES };
pub(crate) const ROWS: Endpoint = Endpoint {
    path: "projects/{project}/raw/dbs/{}/tables/{}/rows",
    required_capabilities: "rawAcl:READ on the table",
    ..DATABASES
};
const ROW: Endpoint = Endpoint { path: "projects/{project}/raw/dbs/{}/tables/{}/rows/{}", ..ROWS };
pub(super) const CURSORS: Endpoint =
    Endpoint { path: "projects/{project}/raw/dbs/{}/tables/{}/cursors", ..ROWS };

#[derive(Deserialize)]
struct NamedItem {
    name: String,
}

impl Client {
    /// Lists the names of RAW's databases.
    pub async fn list_raw_databases(&self) -> Result<Vec<String>> {
        self.list_names(|| ApiRequest::new_get(DATABASES, "list the RAW databases")).await
    }

    /// Lists the names of the tables in `database`. A database that does not exist has none.
    pub async fn list_raw_tables(&self, database: &str) -> Result<Vec<String>> {
        let build_request = || ApiRequest {
            path_parameters: vec![database.to_owned()],
            ..ApiRequest::new_get(TABLES, format!("list the tables of the RAW database {database}"))
        };
        match self.list_names(build_request).await {
            Err(error) if error.is_missing_resource() => Ok(Vec::new()),
            names => names,
        }
    }

    async fn list_names(&self, build_request: impl Fn() -> ApiRequest + Sync) -> Result<Vec<String>> {
        let items: Vec<NamedItem> = self.list_all(build_request).await?;
        Ok(items.into_iter().map(|item| item.name).collect())
    }
}

impl RawTableId {
    pub(crate) fn build_request(&self, endpoint: Endpoint) -> ApiRequest {
        ApiRequest {
            path_parameters: vec![self.database.clone(), self.table.clone()],
            ..ApiRequest::new_get(endpoint, format!("read the RAW table {self}"))
        }
    }

    pub(crate) fn build_key_request(&self, key: &str) -> ApiRequest {
        let mut request = self.build_request(ROW);
        request.path_parameters.push(key.to_owned());
        request
    }

    /// Returns the partition that starts at `first_cursor`, or that has all rows if there is none.
    pub(super) fn create_partition(
        &self,
        query: Vec<(&'static str, String)>,
        first_cursor: Option<String>,
    ) -> PageRequestBuilder {
        let table = self.clone();
        Arc::new(move |cursor: Option<&str>, limit: usize| {
            (table.build_request(ROWS).with_query(query.clone()))
                .with_query([("limit", limit.to_string())])
                .with_query(cursor.or(first_cursor.as_deref()).map(|cursor| ("cursor", cursor)))
        })
    }

    /// Fails if a name cannot be a segment of a URL's path.
    pub(super) fn validate_names(&self) -> Result<()> {
        match is_path_segment(&self.database) && is_path_segment(&self.table) {
            true => Ok(()),
            false => Err(self.build_missing_error()),
        }
    }

    /// Rewords `error`, which a request for the table's rows returned, if the table does not exist.
    pub(super) fn explain_error(&self, error: Error) -> Error {
        if error.is_missing_resource() { self.build_missing_error() } else { error }
    }

    fn build_missing_error(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("the RAW table {self} does not exist"))
            .with_hint("RAW's names are case-sensitive; SHOW SCHEMAS and SHOW TABLES list them")
    }
}

/// URL parsers remove these segments, whether or not they are percent-encoded.
pub(crate) fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
}
