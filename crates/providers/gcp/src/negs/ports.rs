//! A Service's ports, which annotations give by number or by name.

use trimtab_core::text::{listed, quoted};
use trimtab_core::{Port, Problem, Service};

pub(super) fn find_port(service: &Service, number: u16) -> Option<&Port> {
    service.ports().iter().find(|port| port.number == number)
}

/// Lists the ports for a message, as in `http 8080, grpc 5990`.
pub(super) fn port_list(service: &Service) -> String {
    let described = |port: &Port| match service.port_name(port) {
        "" => port.number.to_string(),
        name => format!("{name} {}", port.number),
    };
    listed(service.ports().iter().map(described))
}

pub(super) fn unknown_port(service: &Service, key: &str, given: &str) -> Problem {
    Problem::invalid(format!(
        "{key}: {} is not a port of the Service: use one of {}",
        quoted(given),
        port_list(service)
    ))
}
