//! Appends JSON objects to a set of field builders, one row per object.

use std::collections::HashMap;

use jiter::{Jiter, JiterError};

use super::field_builder::{FieldArrays, FieldBuilder};

/// Why a row could not be appended. The builder is unusable afterwards.
pub(crate) enum RowError {
    Syntax(JiterError),
    DuplicateField,
    /// The value at `offset` in the JSON text does not have the type of the field at `field_index`.
    TypeMismatch {
        field_index: usize,
        offset: usize,
    },
}

impl From<JiterError> for RowError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Maps the member names of an object to field indexes.
pub(crate) struct MemberIndex {
    /// By field index; `None` for a field that is not a member of this object.
    names: Vec<Option<String>>,
    indexes: HashMap<String, usize>,
}

impl MemberIndex {
    pub fn new(names: Vec<Option<String>>) -> Self {
        let indexes =
            names.iter().enumerate().filter_map(|(index, name)| Some((name.clone()?, index))).collect();
        Self { names, indexes }
    }
}

pub(crate) struct RowBuilder {
    builders: Vec<FieldBuilder>,
    /// The field that followed each field last time, and lastly the one that came first. Rows mostly agree
    /// on the order, which saves a hash lookup per value.
    successors: Vec<usize>,
    row_count: usize,
}

impl RowBuilder {
    pub fn new(builders: Vec<FieldBuilder>) -> Self {
        Self { successors: vec![0; builders.len() + 1], builders, row_count: 0 }
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn describe_field_type(&self, field_index: usize) -> String {
        self.builders[field_index].describe_type()
    }

    /// Sets one field of the current row to the next value, or skips the value if `field_index` is `None`.
    pub fn append_value(&mut self, json: &mut Jiter, field_index: Option<usize>) -> Result<(), RowError> {
        let Some(field_index) = field_index else { return Ok(json.next_skip()?) };
        let builder = &mut self.builders[field_index];
        if builder.row_count() > self.row_count {
            return Err(RowError::DuplicateField);
        }
        let peek = json.peek()?;
        let offset = json.current_index();
        if builder.append_json(json, peek)? {
            Ok(())
        } else {
            Err(RowError::TypeMismatch { field_index, offset })
        }
    }

    /// Sets fields of the current row from the members of the next object. Other members are skipped.
    pub fn append_members(&mut self, json: &mut Jiter, members: &MemberIndex) -> Result<(), RowError> {
        let mut previous = self.builders.len();
        let mut next = json.next_object()?;
        while let Some(name) = next {
            let predicted = self.successors[previous];
            let field_index = match members.names.get(predicted) {
                Some(Some(predicted_name)) if predicted_name == name => Some(predicted),
                _ => members.indexes.get(name).copied(),
            };
            if let Some(field_index) = field_index {
                self.successors[previous] = field_index;
                previous = field_index;
            }
            self.append_value(json, field_index)?;
            next = json.next_key()?;
        }
        Ok(())
    }

    /// Ends the current row. Fields that were not set are NULL.
    pub fn finish_row(&mut self) {
        self.row_count += 1;
        for builder in &mut self.builders {
            if builder.row_count() < self.row_count {
                builder.append_null();
            }
        }
    }

    pub fn into_arrays(self) -> Vec<FieldArrays> {
        self.builders.into_iter().map(FieldBuilder::finish).collect()
    }
}
