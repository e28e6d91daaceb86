//! Ranked full-text search in the instances of a view.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::http::{ApiRequest, Endpoint, from_json};
use crate::instances::global_spaces::{build_global_space_filter, has_rows_in_spaces};
use crate::instances::pager::QUERY;
use crate::{Filter, InstanceId, InstanceSource, Reader, Result};

const SEARCH: Endpoint = Endpoint { path: "projects/{project}/models/instances/search", ..QUERY };

/// The most matches that CDF returns. It offers no cursor.
pub const MAX_SEARCH_MATCHES: usize = 1000;

/// A search in the text properties of a view.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceSearch {
    pub source: InstanceSource,
    pub words: String,
    /// The names of the properties to search. With none, all text properties are searched.
    pub properties: Vec<String>,
    /// Whether an instance must match every word, instead of any.
    pub requires_all_words: bool,
    /// From 1 to [`MAX_SEARCH_MATCHES`].
    pub limit: usize,
}

impl InstanceSearch {
    /// Builds the body of the request.
    pub fn build_request_body(&self) -> Json {
        let mut body = json!({
            "view": self.source.view.as_ref().map(|view| view.id.to_reference()),
            "instanceType": self.source.kind,
            "query": self.words,
            "operator": if self.requires_all_words { "AND" } else { "OR" },
            "limit": self.limit,
        });
        if !self.properties.is_empty() {
            body["properties"] = json!(self.properties);
        }
        body
    }
}

impl Reader {
    /// Returns the ids of the best matches, the best first. CDF's search index is eventually consistent.
    pub async fn search_instances(&self, search: &InstanceSearch) -> Result<Vec<InstanceId>> {
        #[derive(Deserialize)]
        struct Matches {
            items: Vec<InstanceId>,
        }

        let (source, mut body) = (&search.source, search.build_request_body());
        if let Some(spaces) = build_global_space_filter(self, source, &Filter::All).await?
            && has_rows_in_spaces(self, source, &spaces).await?
        {
            // This matches every instance, and names the global spaces, without which CDF omits theirs.
            body["filter"] = Filter::Or(vec![spaces.clone(), Filter::Not(Box::new(spaces))]).to_json(source);
        }
        let request = ApiRequest::new_post(SEARCH, format!("search {source}"), body);
        let matches = self.spawn_request(request, from_json::<Matches>).await?;
        self.metrics.add_rows(matches.items.len());
        Ok(matches.items.into_iter().unique().collect())
    }
}
