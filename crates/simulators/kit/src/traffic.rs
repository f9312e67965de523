use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Names a directory in which every exchange is appended to `<cloud>.jsonl`, for `check-spec`.
pub const TRAFFIC_VARIABLE: &str = "SIMULATOR_TRAFFIC";

/// A request and its reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    #[serde(skip, default = "SystemTime::now")]
    pub arrived: SystemTime,
    pub operation: String,
    pub is_write: bool,
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    #[serde(default)]
    pub form: Vec<(String, String)>,
    /// `null` without a JSON body.
    pub request: Value,
    pub status: u16,
    pub reply: Value,
}

impl Exchange {
    pub(crate) fn record(&self, cloud: &str) -> io::Result<()> {
        let Some(directory) = std::env::var_os(TRAFFIC_VARIABLE) else {
            return Ok(());
        };
        let path = Path::new(&directory).join(format!("{cloud}.jsonl"));
        // One write for each line, so that simulators that run at once do not mix theirs.
        let line = serde_json::to_string(self)? + "\n";
        File::options()
            .create(true)
            .append(true)
            .open(path)?
            .write_all(line.as_bytes())
    }
}
