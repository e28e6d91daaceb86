//! A column is a dictionary of values and a function that selects one of them for each instance.
//!
//! The dictionary, its JSON text and its index are each built when first needed, so a project starts
//! at once, and a column of few values costs nearly nothing however long it is.

use std::ops::Bound;
use std::sync::{Arc, LazyLock, OnceLock};

use super::{Bitmap, RowOrder, Scalar, Type, Value};

/// Search indexes commonly omit strings longer than this.
const LONG_TEXT_BYTES: usize = 256;

/// Maps a row index to an index into the dictionary.
pub type DictionaryIndexFn = Arc<dyn Fn(usize) -> usize + Send + Sync>;

type Generator = Box<dyn FnOnce() -> Vec<Value> + Send>;

pub struct Column {
    pub kind: Type,
    dictionary: LazyLock<Vec<Value>, Generator>,
    /// If `None`, the dictionary has one value for each instance.
    dictionary_index: Option<DictionaryIndexFn>,
    order: RowOrder,
    fragments: [OnceLock<Fragments>; 2],
    index: OnceLock<Index>,
    validity: OnceLock<Bitmap>,
    transformed_columns: [OnceLock<Box<Column>>; 4],
}

/// A transformation that some comparisons apply to a column's values.
#[derive(Clone, Copy, Debug)]
pub enum ColumnTransform {
    LowerCase,
    /// Sort keys: dictionary order for text, declared order for enums.
    Collated,
    WithoutEmptyLists,
    WithoutLongText,
}

/// The JSON of each dictionary value, followed by a comma. A null has no text.
pub struct Fragments {
    text: Box<[u8]>,
    starts: Box<[usize]>,
}

struct Index {
    /// Every scalar and list item, as (dictionary index, item index), sorted by value.
    entries: Box<[(u32, u32)]>,
    /// Positions grouped by dictionary index, and where each group starts.
    positions: Box<[u32]>,
    starts: Box<[u32]>,
}

impl ColumnTransform {
    pub fn transform_value(self, scalar: &Scalar, value: &Value) -> Value {
        match (self, value, scalar) {
            (Self::WithoutEmptyLists, Value::List(items), _) if items.is_empty() => Value::Null,
            (Self::WithoutLongText, Value::Text(text), _) if text.len() > LONG_TEXT_BYTES => Value::Null,
            (_, Value::List(items), _) => {
                Value::List(items.iter().map(|item| self.transform_value(scalar, item)).collect())
            }
            (Self::LowerCase, Value::Text(text), _) => Value::Text(text.to_lowercase().into()),
            (Self::Collated, Value::Text(text), Scalar::Enum(ids)) => {
                Value::Integer(ids.iter().take_while(|id| ***id != **text).count() as i64)
            }
            (Self::Collated, Value::Text(text), _) => {
                // Case and punctuation only break ties.
                let mut key = text.to_lowercase();
                key.retain(char::is_alphanumeric);
                Value::Text(format!("{key}\0{text}").into())
            }
            _ => value.clone(),
        }
    }
}

impl Fragments {
    #[inline(always)]
    pub fn get_fragment(&self, value_index: usize) -> &[u8] {
        &self.text[self.starts[value_index]..self.starts[value_index + 1]]
    }
}

impl Column {
    pub fn new(
        kind: Type,
        order: RowOrder,
        dictionary_index: Option<DictionaryIndexFn>,
        dictionary: Generator,
    ) -> Self {
        Self {
            kind,
            dictionary: LazyLock::new(dictionary),
            dictionary_index,
            order,
            fragments: Default::default(),
            index: OnceLock::new(),
            validity: OnceLock::new(),
            transformed_columns: Default::default(),
        }
    }

    #[inline(always)]
    pub fn get_dictionary_index(&self, row_index: usize) -> usize {
        match &self.dictionary_index {
            Some(dictionary_index) => dictionary_index(row_index),
            None => row_index,
        }
    }

    pub fn get_value(&self, row_index: usize) -> &Value {
        &self.dictionary[self.get_dictionary_index(row_index)]
    }

    pub fn get_fragments(&self, alternate_format: bool) -> &Fragments {
        self.fragments[usize::from(alternate_format)].get_or_init(|| {
            let (mut text, mut starts) = (Vec::new(), vec![0]);
            for value in self.dictionary.iter() {
                if !value.is_null() {
                    value.serialize_json(&self.kind.scalar, alternate_format, &mut text);
                    text.push(b',');
                }
                starts.push(text.len());
            }
            Fragments { text: text.into(), starts: starts.into() }
        })
    }

    pub fn get_transformed(&self, transform: ColumnTransform) -> &Column {
        self.transformed_columns[transform as usize].get_or_init(|| {
            let values: Vec<_> = self
                .dictionary
                .iter()
                .map(|value| transform.transform_value(&self.kind.scalar, value))
                .collect();
            Box::new(Column::new(
                self.kind.clone(),
                self.order,
                self.dictionary_index.clone(),
                Box::new(|| values),
            ))
        })
    }

    pub fn build_index(&self) {
        self.get_index();
    }

    /// The positions that have a value.
    pub fn get_validity(&self) -> &Bitmap {
        self.validity.get_or_init(|| self.scan_values(|value| !value.is_null()))
    }

    /// Returns the positions whose entire value satisfies `predicate`.
    pub fn scan_values(&self, predicate: impl Fn(&Value) -> bool) -> Bitmap {
        let passed: Vec<bool> = self.dictionary.iter().map(predicate).collect();
        let passes =
            |position: &u32| passed[self.get_dictionary_index(self.order.get_row_index(*position as usize))];
        let mut bits = Bitmap::new_empty(self.order.count);
        bits.insert_all(&(0..self.order.count as u32).filter(passes).collect::<Vec<_>>());
        bits
    }

    /// Adds to `found` the positions with a value or list item within the bounds that satisfies `predicate`.
    pub fn find_in_range(
        &self,
        lower: Bound<&Value>,
        upper: Bound<&Value>,
        predicate: Option<&dyn Fn(&Value) -> bool>,
        found: &mut Bitmap,
    ) {
        let Index { entries, positions, starts } = self.get_index();
        let dictionary = self.dictionary.as_slice();
        let item =
            |&(value_index, item): &(u32, u32)| &dictionary[value_index as usize].as_items()[item as usize];
        let first = entries.partition_point(|entry| match lower {
            Bound::Included(bound) => item(entry) < bound,
            Bound::Excluded(bound) => item(entry) <= bound,
            Bound::Unbounded => false,
        });
        let count = entries[first..].partition_point(|entry| match upper {
            Bound::Included(bound) => item(entry) <= bound,
            Bound::Excluded(bound) => item(entry) < bound,
            Bound::Unbounded => true,
        });
        for entry in &entries[first..first + count] {
            if predicate.is_none_or(|predicate| predicate(item(entry))) {
                let value_index = entry.0 as usize;
                found.insert_all(&positions[starts[value_index] as usize..starts[value_index + 1] as usize]);
            }
        }
    }

    /// Each dictionary value, with the number of instances that have it.
    pub fn count_values(&self) -> impl Iterator<Item = (&Value, usize)> {
        let sizes = self.get_index().starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize);
        self.dictionary.iter().zip(sizes)
    }

    fn get_index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut items = Vec::new();
            for (value_index, value) in self.dictionary.iter().enumerate() {
                for (item_index, item) in
                    value.as_items().iter().enumerate().filter(|(_, item)| !item.is_null())
                {
                    items.push((item, value_index as u32, item_index as u32));
                }
            }
            items.sort_by(|a, b| a.0.cmp(b.0));

            let value_indexes: Vec<usize> = (0..self.order.count)
                .map(|position| self.get_dictionary_index(self.order.get_row_index(position)))
                .collect();
            let mut starts: Box<[u32]> = vec![0; self.dictionary.len() + 1].into();
            value_indexes.iter().for_each(|value_index| starts[value_index + 1] += 1);
            (1..starts.len()).for_each(|value_index| starts[value_index] += starts[value_index - 1]);
            let (mut next, mut positions) = (starts.clone(), vec![0; value_indexes.len()].into_boxed_slice());
            for (position, value_index) in value_indexes.into_iter().enumerate() {
                positions[next[value_index] as usize] = position as u32;
                next[value_index] += 1;
            }
            Index { entries: items.iter().map(|item| (item.1, item.2)).collect(), positions, starts }
        })
    }
}
