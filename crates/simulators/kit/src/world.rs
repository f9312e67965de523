//! What the simulator of a cloud implements.

use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::Value;

/// One cloud's state and rules.
pub trait World: Send + 'static {
    /// The cloud's name, which is also that of its file of recorded traffic.
    const NAME: &'static str;

    /// Returns the name of the API's operation, and whether that operation writes.
    fn operation(request: &Request) -> (String, bool);

    /// Finishes the operations that are due.
    fn advance(&mut self);

    /// Answers a request. Given a `failure`, the operation that it starts fails for that reason.
    fn answer(&mut self, request: &Request, failure: Option<&str>) -> Answer;

    /// Returns an error in the API's own form.
    fn refusal(status: u16, message: &str) -> Value;
}

/// An HTTP request to the cloud's API.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method, in upper case.
    pub method: String,
    /// The path, still percent-encoded.
    pub path: String,
    /// The decoded parameters of the query, in their order.
    pub query: Vec<(String, String)>,
    /// The headers.
    pub headers: HeaderMap,
    /// The body as it was sent.
    pub body: String,
    /// The decoded fields of the body, if that is a form.
    pub form: Vec<(String, String)>,
}

impl Request {
    /// Returns the first value of a header, if that is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns `null` for a body that is not JSON.
    pub(crate) fn json_body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// What a cloud makes of a request.
#[derive(Debug)]
pub enum Answer {
    /// The status and the body. A JSON string is sent as plain text.
    Now(u16, Value),
    /// The call blocks, and is to be answered at this time.
    At(Instant),
}
