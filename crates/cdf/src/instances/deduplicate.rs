//! Tracks the ids of emitted rows, to remove duplicates.

use std::collections::{HashMap, HashSet};

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
use arrow_select::filter::{filter, filter_record_batch};

use super::decode::Page;
use crate::Result;

#[derive(Default)]
pub(crate) struct EmittedIds(HashMap<String, HashSet<Box<str>>>);

impl EmittedIds {
    pub fn insert_page(&mut self, page: &Page) {
        for (space, id) in page.iter_ids() {
            match self.0.get_mut(space) {
                Some(ids) => drop(ids.insert(id.into())),
                None => drop(self.0.insert(space.to_owned(), HashSet::from([id.into()]))),
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.values().map(HashSet::len).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(space, ids)| ids.iter().map(move |id| (space.as_str(), &**id)))
    }

    pub fn remove_duplicates(&self, page: Page) -> Result<Page> {
        let is_new = |(space, id)| !self.0.get(space).is_some_and(|ids| ids.contains(id));
        let keep = BooleanArray::from(page.iter_ids().map(is_new).collect::<Vec<bool>>());
        if keep.false_count() == 0 {
            return Ok(page);
        }
        Ok(Page {
            batch: filter_record_batch(&page.batch, &keep)?,
            spaces: filter(&page.spaces, &keep)?.as_string().clone(),
            external_ids: filter(&page.external_ids, &keep)?.as_string().clone(),
            cursor: page.cursor,
        })
    }
}
