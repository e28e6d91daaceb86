//! The classic resources: assets, events, time series, files, sequences, relationships, labels and data sets.

pub(crate) mod condition;
pub(crate) mod decode;
pub(crate) mod read;
pub(crate) mod resource;
mod scan;
pub(crate) mod sequence;
