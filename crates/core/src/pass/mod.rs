//! The stages of a pass that write nothing.

pub(crate) mod classes;
pub(crate) mod report;
pub(crate) mod survey;
