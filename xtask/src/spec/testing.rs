//! Made-up traffic for the tests of the checks.

use std::time::SystemTime;

use serde_json::Value;
use trimtab_simulator_kit::Exchange;

/// A successful call of the operation `Feed`.
pub fn exchange(method: &str, path: &str, request: Value, reply: Value) -> Exchange {
    Exchange {
        arrived: SystemTime::now(),
        operation: "Feed".to_owned(),
        is_write: true,
        method: method.to_owned(),
        path: path.to_owned(),
        query: Vec::new(),
        form: Vec::new(),
        request,
        status: 200,
        reply,
    }
}
