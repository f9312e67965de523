//! The API's errors, in both of their forms.

use serde_json::{Value, json};

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    /// It is written in lowerCamel.
    reason: &'static str,
    message: String,
}

pub(crate) type Checked = Result<(), Refusal>;

pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(400, "invalid", message)
}

pub(crate) fn not_found(path: &str) -> Refusal {
    let message = format!("The resource '{path}' was not found");
    Refusal::new(404, "notFound", message)
}

pub(crate) fn forbidden(permission: &str) -> Refusal {
    let message = format!("Required '{permission}' permission");
    Refusal::new(403, "forbidden", message)
}

pub(crate) fn ip_in_use(ip: &str) -> Refusal {
    let message = format!("IP '{ip}' is already being used by another resource");
    Refusal::new(409, "ipInUseByAnotherResource", message)
}

pub(crate) fn require(holds: bool, message: &str) -> Checked {
    if holds { Ok(()) } else { Err(invalid(message)) }
}

impl Refusal {
    pub(crate) fn new(status: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            reason,
            message: message.into(),
        }
    }

    /// The body of a reply that refuses at once.
    pub(crate) fn body(&self) -> Value {
        let detail = json!({"domain": "global", "reason": self.reason, "message": self.message});
        json!({"error": {"code": self.status, "message": self.message, "errors": [detail]}})
    }

    /// Makes an operation fail with this error, whose reason is then in UPPER_SNAKE.
    pub(crate) fn fail(&self, operation: &mut Value) {
        let mut code = String::new();
        for letter in self.reason.chars() {
            if letter.is_uppercase() {
                code.push('_');
            }
            code.push(letter.to_ascii_uppercase());
        }
        operation["httpErrorStatusCode"] = json!(self.status);
        operation["error"] = json!({"errors": [{"code": code, "message": self.message}]});
    }
}
