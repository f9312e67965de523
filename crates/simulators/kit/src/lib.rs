//! What the cloud simulators share: a server on the loopback address, a call log and faults.
//!
//! A simulator works on plain JSON and shares no type with the provider that it tests.

mod server;
mod traffic;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use axum::http::HeaderMap;
use serde_json::Value;
use tokio::sync::oneshot;

pub use crate::traffic::{Exchange, TRAFFIC_VARIABLE};

/// One cloud's state and rules.
pub trait World: Send + 'static {
    const NAME: &'static str;

    /// The name of the API's operation, and whether it writes.
    fn operation(request: &Request) -> (String, bool);

    /// Finishes the operations that are due.
    fn advance(&mut self);

    /// With `doom`, an operation that the request starts fails in that way.
    fn answer(&mut self, request: &Request, doom: Option<&str>) -> Answer;

    /// An error in the API's own form.
    fn refusal(status: u16, message: &str) -> Value;
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: String,
    /// The body, if it is a form.
    pub form: Vec<(String, String)>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Debug)]
pub enum Answer {
    /// A JSON string is sent as plain text.
    Now(u16, Value),
    /// A call that blocks: ask again then.
    At(Instant),
}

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
    /// The reply is lost and reads are stale, so that for this long nothing shows the call's effect.
    Vanish(Duration),
}

/// Is given the operation of each write before it is carried out, and may block.
pub type Tap = Arc<dyn Fn(&str) -> Option<Fault> + Send + Sync>;

/// How the API behaves, apart from its state.
#[derive(Debug, Default)]
pub struct Weather {
    /// Added to every call.
    pub latency: Duration,
    /// Every call gets 503.
    pub outage: bool,
    /// Calls past this many in a second get 429.
    pub calls_per_second: Option<usize>,
}

struct State<W> {
    world: W,
    weather: Weather,
    faults: Vec<(String, Fault)>,
    tap: Option<Tap>,
    /// Until when reads are answered from how much of the log.
    stale: Option<(Instant, usize)>,
    log: Vec<Exchange>,
    keeps_replies: bool,
    /// When the current second began, and its calls so far.
    window: (Instant, usize),
}

type Shared<W> = Arc<Mutex<State<W>>>;

fn lock<W>(state: &Shared<W>) -> MutexGuard<'_, State<W>> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Serves until it is dropped.
pub struct Simulator<W> {
    url: String,
    state: Shared<W>,
    _stop: oneshot::Sender<()>,
}

impl<W: World> Simulator<W> {
    /// `world` is given the simulator's own URL.
    pub fn start(world: impl FnOnce(&str) -> W) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", listener.local_addr()?);
        let state = Arc::new(Mutex::new(State {
            world: world(&url),
            weather: Weather::default(),
            faults: Vec::new(),
            tap: None,
            stale: None,
            log: Vec::new(),
            keeps_replies: true,
            window: (Instant::now(), 0),
        }));
        Ok(Self {
            _stop: server::spawn(listener, Arc::clone(&state))?,
            url,
            state,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads or changes the cloud by hand.
    pub fn with<T>(&self, action: impl FnOnce(&mut W) -> T) -> T {
        let mut state = lock(&self.state);
        state.world.advance();
        action(&mut state.world)
    }

    pub fn set_weather(&self, weather: Weather) {
        lock(&self.state).weather = weather;
    }

    /// Lets the next call of `operation` fail. Faults for one operation queue up.
    pub fn inject(&self, operation: &str, fault: Fault) {
        lock(&self.state).faults.push((operation.to_owned(), fault));
    }

    pub fn tap(&self, tap: Tap) {
        lock(&self.state).tap = Some(tap);
    }

    /// Logs calls without their bodies from now on, since long lists would fill the memory.
    pub fn forget_bodies(&self) {
        lock(&self.state).keeps_replies = false;
    }

    pub fn calls(&self) -> Vec<Exchange> {
        self.calls_after(0)
    }

    pub fn calls_after(&self, known: usize) -> Vec<Exchange> {
        lock(&self.state).log.iter().skip(known).cloned().collect()
    }

    pub fn count(&self, operation: &str) -> usize {
        lock(&self.state)
            .log
            .iter()
            .filter(|call| call.operation == operation)
            .count()
    }

    /// The operations of all writes so far, refused ones included.
    pub fn writes(&self) -> Vec<String> {
        let state = lock(&self.state);
        state
            .log
            .iter()
            .filter(|call| call.is_write)
            .map(|call| call.operation.clone())
            .collect()
    }
}
