//! The record of one call, which tests inspect and `check-spec` validates.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::world::Request;

/// The variable that names a directory, in which every exchange is appended to `<cloud>.jsonl`.
pub const TRAFFIC_VARIABLE: &str = "SIMULATOR_TRAFFIC";

/// A request and its reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    /// When the request reached the cloud, after the simulated latency.
    #[serde(skip, default = "SystemTime::now")]
    pub arrived: SystemTime,
    /// The name of the API's operation.
    pub operation: String,
    /// Whether that operation writes.
    pub is_write: bool,
    /// The request's method.
    pub method: String,
    /// The request's path.
    pub path: String,
    /// The parameters of the request's query.
    pub query: Vec<(String, String)>,
    /// The fields of the request's body, if that is a form.
    #[serde(default)]
    pub form: Vec<(String, String)>,
    /// The request's body, or `null` if that is not JSON.
    pub request: Value,
    /// The reply's status.
    pub status: u16,
    /// The reply's body.
    pub reply: Value,
}

impl Exchange {
    pub(crate) fn is_read_of(&self, request: &Request) -> bool {
        !self.is_write
            && self.method == request.method
            && self.path == request.path
            && self.query == request.query
            && self.form == request.form
            && self.request == request.json_body()
    }

    /// Appends it to the cloud's file, if [`TRAFFIC_VARIABLE`] is set.
    pub(crate) fn record(&self, cloud: &str) -> io::Result<()> {
        let Some(directory) = std::env::var_os(TRAFFIC_VARIABLE) else {
            return Ok(());
        };
        let path = Path::new(&directory).join(format!("{cloud}.jsonl"));
        let mut file = File::options().create(true).append(true).open(path)?;
        // A line is written in one call, so that simulators that run at once do not mix theirs.
        let line = serde_json::to_string(self)? + "\n";
        file.write_all(line.as_bytes())
    }
}
