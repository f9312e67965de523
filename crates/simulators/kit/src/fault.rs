//! The ways in which a test can make a cloud's API misbehave.

use std::sync::Arc;
use std::time::Duration;

/// What goes wrong with one call.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The call has no effect, and gets this status and message.
    Refuse(u16, &'static str),
    /// The call takes effect, and a gateway answers 504.
    LoseReply,
    /// The call is accepted, and its operation fails for this reason.
    FailOperation(&'static str),
    /// The call takes effect, but for this long a read that was made before gets its old answer.
    StaleReads(Duration),
    /// The reply is lost and reads are stale, so for this long nothing shows the call's effect.
    Vanish(Duration),
}

/// A hook that is given the operation of each write before that is carried out. It may block.
pub type Tap = Arc<dyn Fn(&str) -> Option<Fault> + Send + Sync>;

/// The conditions under which all calls are made.
#[derive(Debug, Default)]
pub struct Weather {
    /// The time that is added to every call.
    pub latency: Duration,
    /// Whether every call gets 503.
    pub outage: bool,
    /// Calls past this many in a second get 429.
    pub calls_per_second: Option<usize>,
}
