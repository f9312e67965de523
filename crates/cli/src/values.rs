//! Parsers for the values of flags. Each error says what to use instead.

use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::time::Duration;

use trimtab_core::ObjectName;

type Parsed<T> = Result<T, &'static str>;

pub(crate) fn class(text: &str) -> Parsed<String> {
    let class = text.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if class.is_empty() || !class.chars().all(is_allowed) {
        return Err("use a name such as example.com/edge");
    }
    Ok(class.to_owned())
}

pub(crate) fn namespace(text: &str) -> Parsed<String> {
    let name = ObjectName::new(text.trim(), "any");
    if !name.is_valid() {
        return Err("use lower-case letters, digits and hyphens");
    }
    Ok(name.namespace)
}

pub(crate) fn count(text: &str) -> Parsed<NonZeroU16> {
    text.trim()
        .parse()
        .map_err(|_| "use a whole number from 1 to 65535")
}

/// Without a host, it stands for every address of both IP families.
pub(crate) fn socket(text: &str) -> Parsed<SocketAddr> {
    let text = text.trim();
    let address = match text.strip_prefix(':').map(str::parse) {
        Some(Ok(port)) => Some(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port))),
        _ => text.to_socket_addrs().into_iter().flatten().next(),
    };
    address.ok_or("use a host and a port, such as 0.0.0.0:8080, or only a port, such as :8080")
}

pub(crate) fn period(text: &str) -> Parsed<Duration> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(24 * 365);
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(period) if allowed.contains(&period) => Ok(period),
        _ => Err("use a duration from 1s to a year, such as 5m"),
    }
}
