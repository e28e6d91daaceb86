//! Compiles a pattern argument once for each run of rows that share it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::Result;

use crate::values::TypedExpr;

type Compiler<T> = dyn Fn(&str) -> Result<T> + Send + Sync;

pub(super) struct PatternCache<T> {
    compile: Box<Compiler<T>>,
    /// A literal pattern, which threads share without a lock.
    constant: Option<Arc<T>>,
    latest: Mutex<Option<(String, Arc<T>)>>,
}

impl<T> PatternCache<T> {
    /// Compiles `pattern` at once if it is a literal, so that its errors precede execution.
    pub fn new(
        pattern: &TypedExpr,
        compile: impl Fn(&str) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let constant = pattern.as_string().map(&compile).transpose()?.map(Arc::new);
        Ok(Self { compile: Box::new(compile), constant, latest: Mutex::default() })
    }

    /// `text` is a value of the pattern that [`Self::new`] received.
    pub fn get_compiled(&self, text: &str) -> Result<Cow<'_, Arc<T>>> {
        if let Some(compiled) = &self.constant {
            return Ok(Cow::Borrowed(compiled));
        }
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, compiled)) = latest.as_ref().filter(|(cached_text, _)| cached_text == text) {
            return Ok(Cow::Owned(Arc::clone(compiled)));
        }
        let compiled = Arc::new((self.compile)(text)?);
        *latest = Some((text.to_owned(), Arc::clone(&compiled)));
        Ok(Cow::Owned(compiled))
    }
}
