//! The health check: its annotations, over the default that suits the port.

use trimtab_core::KUBE_PROXY_PORT;
use trimtab_core::annotation::Reader;
use trimtab_core::request::TrafficPolicy;
use trimtab_core::text::{listed, quoted};

use crate::annotations::*;
use crate::resource::{Check, TargetType, Transport};

const TRAFFIC_PORT: &str = "traffic-port";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CheckPort {
    Fixed(String),
    /// Whatever this port of the Service is on its pods.
    OfPods(String),
}

/// The port in the result is `traffic-port` until the second value has been resolved.
pub(super) fn parse(
    transport: Transport,
    target_type: TargetType,
    policy: TrafficPolicy,
    reader: &mut Reader,
) -> (Check, CheckPort) {
    let given_port = port(target_type, reader);
    let (node_agent, timeout, threshold) = match (target_type, policy) {
        (
            TargetType::Instance,
            TrafficPolicy::Local {
                health_check_node_port,
            },
        ) => (Some(health_check_node_port), 6, 2),
        // No check speaks UDP.
        (TargetType::Instance, _) if transport == Transport::Udp && given_port.is_none() => {
            (Some(KUBE_PROXY_PORT), 10, 3)
        }
        _ => (None, 10, 3),
    };
    let (protocol, path) = if node_agent.is_some() {
        ("HTTP", "/healthz")
    } else {
        ("TCP", "/")
    };
    let protocol = reader.get(&CHECK_PROTOCOL).unwrap_or(protocol.to_owned());
    let http = (
        reader
            .parse(&CHECK_PATH, valid_path)
            .unwrap_or(path.to_owned()),
        reader
            .parse(&CHECK_CODES, valid_codes)
            .unwrap_or("200-399".to_owned()),
    );
    let interval = reader.get(&CHECK_INTERVAL).unwrap_or(10);
    let timeout = reader.get(&CHECK_TIMEOUT).unwrap_or(timeout.min(interval));
    if timeout > interval {
        reader.reject(format!(
            "{}: \"{timeout}\" is longer than the interval: use at most {interval}",
            CHECK_TIMEOUT.key
        ));
    }
    let check = Check {
        http: (protocol != "TCP").then_some(http),
        protocol,
        port: TRAFFIC_PORT.to_owned(),
        interval,
        timeout,
        healthy: reader.get(&CHECK_HEALTHY).unwrap_or(threshold),
        unhealthy: reader.get(&CHECK_UNHEALTHY).unwrap_or(threshold),
    };
    let default_port =
        CheckPort::Fixed(node_agent.map_or(TRAFFIC_PORT.to_owned(), |port| port.to_string()));
    (check, given_port.unwrap_or(default_port))
}

fn port(target_type: TargetType, reader: &mut Reader) -> Option<CheckPort> {
    let (text, service) = (
        reader.get::<String>(&CHECK_PORT)?.to_ascii_lowercase(),
        reader.service(),
    );
    let named = service
        .ports()
        .iter()
        .find(|port| service.port_name(port) == text);
    match (text.parse::<u16>(), named) {
        _ if text == TRAFFIC_PORT => Some(CheckPort::Fixed(text)),
        (Ok(number @ 1..), _) => Some(CheckPort::Fixed(number.to_string())),
        (_, Some(_)) if target_type == TargetType::Ip => Some(CheckPort::OfPods(text)),
        (_, Some(port)) => port
            .node_port
            .map(|port| CheckPort::Fixed(port.to_string())),
        _ => {
            let names = service
                .ports()
                .iter()
                .map(|port| service.port_name(port))
                .filter(|it| !it.is_empty());
            reader.reject(format!(
                "{}: {} is not allowed: use a number from 1 to 65535, or one of {}",
                CHECK_PORT.key,
                quoted(&text),
                listed(names.chain([TRAFFIC_PORT]))
            ));
            None
        }
    }
}

fn valid_path(text: &str) -> Option<String> {
    (text.starts_with('/') && text.len() <= 1024 && text.chars().all(|c| c.is_ascii_graphic()))
        .then(|| text.to_owned())
}

fn valid_codes(text: &str) -> Option<String> {
    let text: String = text.split_whitespace().collect();
    let code = |text: &str| {
        text.parse()
            .ok()
            .filter(|code| text.len() == 3 && (200..=599u16).contains(code))
    };
    let is_valid = match text.split_once('-') {
        Some((first, last)) => code(first)? < code(last)?,
        None => text.split(',').all(|it| code(it).is_some()),
    };
    is_valid.then_some(text)
}
