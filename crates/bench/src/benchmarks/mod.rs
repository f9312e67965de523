//! What is measured, and its limits.

mod at_rest;
mod creation;
mod footprint;
mod growth;
mod pods;

use crate::clouds::{Aws, Exoscale, Gcp};
use crate::report::Report;
use crate::scale::Scale;

pub type Benchmark = fn(&mut Report, Scale) -> anyhow::Result<()>;

/// These measure latency or CPU time, so each has the machine to itself.
pub const TIMED: &[(&str, Benchmark)] = &[
    ("aws one", creation::one::<Aws>),
    ("exoscale one", creation::one_on_exoscale),
    ("gcp one", creation::one::<Gcp>),
    ("aws burst", creation::burst_on_aws),
    ("exoscale burst", creation::burst_on_exoscale),
    ("gcp burst", creation::burst_on_gcp),
    ("aws pods", pods::on_aws),
    ("gcp pods", pods::on_gcp),
    ("mock ports", growth::ports),
    ("exoscale gateways", growth::gateways),
    ("aws thousand", at_rest::on_aws),
    ("exoscale thousand", at_rest::on_exoscale),
    ("gcp thousand", at_rest::on_gcp),
];

/// These measure no time, so they can take turns while the [waiting](WAITING) ones run.
pub const UNTIMED: &[(&str, Benchmark)] = &[
    ("exoscale size", footprint::size::<Exoscale>),
    ("aws memory", footprint::memory::<Aws>),
    ("exoscale memory", footprint::memory::<Exoscale>),
    ("gcp memory", footprint::memory::<Gcp>),
];

/// These spend minutes waiting for a cloud's limit, so they run side by side.
pub const WAITING: &[(&str, Benchmark)] = &[
    ("exoscale throttled", creation::throttled::<Exoscale>),
    ("gcp throttled", creation::throttled::<Gcp>),
    ("aws throttled", creation::throttled_on_aws),
];
