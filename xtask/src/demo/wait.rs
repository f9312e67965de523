//! Waits for the controller, which works in another process.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_millis(50);

/// Tries until `attempt` gives a value. Returns `None` if the time runs out.
pub fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < TIMEOUT {
        if let Some(value) = attempt() {
            return Some(value);
        }
        std::thread::sleep(INTERVAL);
    }
    None
}
