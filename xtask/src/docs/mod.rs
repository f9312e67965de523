//! Tests that keep the docs true: links resolve, flags and chart values exist, and manifests apply.

mod flags;
mod links;
mod manifests;
mod page;
mod values;
