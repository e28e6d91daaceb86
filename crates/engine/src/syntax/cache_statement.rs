//! Parses `CACHE TABLE` and its sibling statements.

use super::command::CacheStatement;
use super::token_parser::TokenParser;
use crate::Result;

impl TokenParser<'_> {
    /// Returns `None`, without consuming a token, for any other statement.
    pub(super) fn parse_cache_statement(&mut self) -> Result<Option<CacheStatement>> {
        Ok(Some(if self.consume_keywords("CACHE TABLE") {
            CacheStatement::Cache(self.parse_qualified_name()?)
        } else if self.consume_keywords("UNCACHE TABLE") {
            let if_exists = self.consume_keywords("IF EXISTS");
            CacheStatement::Uncache { if_exists, name: self.parse_qualified_name()? }
        } else if self.consume_keywords("REFRESH TABLE") {
            CacheStatement::Refresh {
                name: self.parse_qualified_name()?,
                is_full: self.consume_keywords("FULL"),
            }
        } else if self.consume_keywords("CLEAR CACHE") {
            CacheStatement::Clear
        } else if self.consume_keywords("SHOW CACHED TABLES") {
            CacheStatement::Show
        } else {
            return Ok(None);
        }))
    }
}
