//! The made-up credentials that the simulator takes, and its region.

pub const KEY: &str = "AKIAMADEUPFORTESTS00";
pub const SECRET: &str = "made-up-secret-for-tests";
pub const REGION: &str = "eu-west-1";
