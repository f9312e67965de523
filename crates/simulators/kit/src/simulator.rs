//! A test's handle on a running simulator.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::exchange::Exchange;
use crate::fault::{Fault, Tap, Weather};
use crate::server;
use crate::state::{SharedState, State, lock};
use crate::world::World;

/// A cloud that serves its API until it is dropped.
pub struct Simulator<W> {
    url: String,
    state: SharedState<W>,
    _stop: oneshot::Sender<()>,
}

impl<W: World> Simulator<W> {
    /// Starts on a free loopback port. `make_world` is given the simulator's own URL.
    pub fn start(make_world: impl FnOnce(&str) -> W) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", listener.local_addr()?);
        let state = Arc::new(Mutex::new(State::new(make_world(&url))));
        Ok(Self {
            _stop: server::spawn(listener, Arc::clone(&state))?,
            url,
            state,
        })
    }

    /// The scheme, host and port of the API.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads or changes the cloud directly, as its owner would in a console.
    pub fn with<T>(&self, action: impl FnOnce(&mut W) -> T) -> T {
        let mut state = lock(&self.state);
        state.world.advance();
        action(&mut state.world)
    }

    /// Sets the conditions for all later calls.
    pub fn set_weather(&self, weather: Weather) {
        lock(&self.state).weather = weather;
    }

    /// Makes the next call of `operation` fail. Faults for one operation queue up.
    pub fn inject(&self, operation: &str, fault: Fault) {
        let mut state = lock(&self.state);
        state.queued_faults.push((operation.to_owned(), fault));
    }

    /// Sets the hook that sees each write first.
    pub fn tap(&self, tap: Tap) {
        lock(&self.state).tap = Some(tap);
    }

    /// Logs calls without their bodies from now on, since long lists would fill the memory.
    pub fn forget_bodies(&self) {
        lock(&self.state).logs_bodies = false;
    }

    /// Returns all calls so far, in the order of their replies.
    pub fn calls(&self) -> Vec<Exchange> {
        self.calls_after(0)
    }

    /// Returns the calls that came after the first `known` ones.
    pub fn calls_after(&self, known: usize) -> Vec<Exchange> {
        lock(&self.state).log.iter().skip(known).cloned().collect()
    }

    /// Returns how often an operation has been called.
    pub fn count(&self, operation: &str) -> usize {
        let state = lock(&self.state);
        let calls = state.log.iter();
        calls.filter(|call| call.operation == operation).count()
    }

    /// Returns the operations of all writes so far, refused ones included.
    pub fn writes(&self) -> Vec<String> {
        let state = lock(&self.state);
        let writes = state.log.iter().filter(|call| call.is_write);
        writes.map(|call| call.operation.clone()).collect()
    }
}
