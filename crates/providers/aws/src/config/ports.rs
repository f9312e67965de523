//! One listener and one target group for each port number.

use std::collections::BTreeMap;

use trimtab_core::annotation::{Annotation, Reader, pairs};
use trimtab_core::request::{Request, TrafficPolicy};
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Port, Protocol};

use super::check::{self, CheckPort};
use super::words;
use crate::annotations::*;
use crate::attributes::{self, Attributes, OF_GROUP, OF_LISTENER};
use crate::resource::{Check, TargetType, Tls, Transport};

const MOST_LISTENERS: usize = 50;
const MOST_CERTIFICATES: usize = 25;

#[derive(Debug)]
pub(crate) struct PortConfig {
    pub(crate) number: u16,
    /// One, or a TCP and a UDP port.
    pub(crate) ports: Vec<Port>,
    pub(crate) transport: Transport,
    pub(crate) tls: Option<Tls>,
    pub(crate) listener_attributes: Attributes,
    pub(crate) group_transport: Transport,
    pub(crate) group_attributes: Attributes,
    pub(crate) check: Check,
    pub(crate) check_port: CheckPort,
}

pub(super) fn parse(
    request: &Request,
    target_type: TargetType,
    reader: &mut Reader,
) -> Vec<PortConfig> {
    let mut by_number: BTreeMap<u16, Vec<Port>> = BTreeMap::new();
    request
        .ports
        .iter()
        .for_each(|port| by_number.entry(port.number).or_default().push(*port));
    if by_number.len() > MOST_LISTENERS {
        reader.reject(format!(
            "spec.ports: {} ports are too many: an NLB has at most {MOST_LISTENERS}",
            by_number.len()
        ));
    }
    let (tls, tls_ports) = (tls(reader), port_list(&TLS_PORTS, reader));
    let has_tls_backends = reader
        .get::<String>(&BACKEND_PROTOCOL)
        .is_some_and(|word| word == "ssl");
    let config = |(number, ports): (u16, Vec<Port>)| {
        if target_type == TargetType::Instance {
            check_node_ports(&ports, reader);
        }
        let has = |protocol| ports.iter().any(|port| port.protocol == protocol);
        let transport = match (has(Protocol::Tcp), has(Protocol::Udp)) {
            (true, true) => Transport::TcpUdp,
            (false, true) => Transport::Udp,
            _ if tls.is_some() && tls_ports.as_ref().is_none_or(|all| all.contains(&number)) => {
                Transport::Tls
            }
            _ => Transport::Tcp,
        };
        let (check, check_port) =
            check::parse(transport, target_type, request.traffic_policy, reader);
        PortConfig {
            number,
            ports,
            transport,
            tls: tls.clone().filter(|_| transport == Transport::Tls),
            listener_attributes: Attributes::new(),
            group_transport: if transport == Transport::Tls && !has_tls_backends {
                Transport::Tcp
            } else {
                transport
            },
            group_attributes: Attributes::new(),
            check,
            check_port,
        }
    };
    let mut all: Vec<_> = by_number.into_iter().map(config).collect();
    add_group_attributes(&mut all, request, reader);
    add_listener_attributes(&mut all, reader);
    warn_of_traps(&all, request, target_type, reader);
    all
}

fn check_node_ports(ports: &[Port], reader: &mut Reader) {
    for port in ports.iter().filter(|port| port.node_port.is_none()) {
        reader.reject(format!(
            "spec.ports: {port} has no node port to send traffic to: set its nodePort, or set {} to ip",
            TARGET_TYPE.key
        ));
    }
    if let [
        first @ Port {
            node_port: Some(one),
            ..
        },
        second @ Port {
            node_port: Some(other),
            ..
        },
    ] = ports
        && one != other
    {
        reader.reject(format!(
            "spec.ports: {first} and {second} have the node ports {one} and {other}, but share one \
             target group: set both to one nodePort"
        ));
    }
}

fn tls(reader: &mut Reader) -> Option<Tls> {
    let is_certificate = |arn: &str| match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "acm", _, _, name] => name.starts_with("certificate/"),
        ["arn", _, "iam", _, _, name] => name.starts_with("server-certificate/"),
        _ => false,
    };
    let (policy, alpn) = (reader.get(&TLS_POLICY), reader.get(&ALPN));
    let all: Vec<_> = reader.parse(&CERTIFICATES, |list| {
        words(list)
            .map(|arn| is_certificate(arn).then(|| arn.to_owned()))
            .collect()
    })?;
    if all.len() > MOST_CERTIFICATES {
        reader.reject(format!(
            "{}: {} are too many: use at most {MOST_CERTIFICATES}",
            CERTIFICATES.key,
            all.len()
        ));
    }
    let (first, rest) = all.split_first()?;
    let extra_certificates = rest.iter().filter(|arn| *arn != first).cloned().collect();
    Some(Tls {
        certificate: first.clone(),
        extra_certificates,
        policy: policy?,
        alpn: alpn?,
    })
}

/// The numbers of the ports that an annotation lists by number or name.
fn port_list(annotation: &Annotation, reader: &mut Reader) -> Option<Vec<u16>> {
    let (list, service) = (reader.get::<String>(annotation)?, reader.service());
    let number = |word: &str| {
        let is_it = |port: &&Port| {
            port.number.to_string() == word || service.port_name(port).eq_ignore_ascii_case(word)
        };
        let found = service.ports().iter().find(is_it);
        if found.is_none() {
            let known = listed(service.ports().iter().map(|port| port.number));
            reader.reject(format!(
                "{}: {} is no port of the Service: use some of {known}",
                annotation.key,
                quoted(word)
            ));
        }
        found.map(|port| port.number)
    };
    Some(words(&list).filter_map(number).collect())
}

fn add_group_attributes(all: &mut [PortConfig], request: &Request, reader: &mut Reader) {
    let common = reader.parse(&GROUP_ATTRIBUTES, pairs).unwrap_or_default();
    let common = OF_GROUP.check(GROUP_ATTRIBUTES.key, common, reader);
    for port in all.iter_mut() {
        if request.client_affinity && port.tls.is_none() {
            port.group_attributes
                .insert(attributes::STICKINESS.to_owned(), "true".to_owned());
        }
        port.group_attributes.extend(common.clone());
    }
    for (key, number, given) in reader.parse_family(&PORT_ATTRIBUTES, pairs) {
        match all
            .iter_mut()
            .find(|port| port.number.to_string() == number)
        {
            Some(port) => port
                .group_attributes
                .extend(OF_GROUP.check(key, given, reader)),
            None => reader.not_honoured(key, "the Service has no such port"),
        }
    }
    let (everywhere, listed) = (
        reader.get::<String>(&PROXY_PROTOCOL).is_some(),
        port_list(&PROXY_PORTS, reader),
    );
    for port in all {
        let is_on = everywhere
            .then_some(true)
            .or(listed.as_ref().map(|listed| listed.contains(&port.number)));
        port.group_attributes
            .extend(is_on.map(|is_on| (attributes::PROXY_PROTOCOL.to_owned(), is_on.to_string())));
        if port.transport.has_udp() && port.has_attribute(attributes::PRESERVE_CLIENT_IP, "false") {
            reader.reject(format!(
                "{}: {}=false is not allowed for UDP on port {}: set it only for the other ports, in {}",
                GROUP_ATTRIBUTES.key, attributes::PRESERVE_CLIENT_IP, port.number, PORT_ATTRIBUTES.key
            ));
        }
    }
}

fn add_listener_attributes(all: &mut [PortConfig], reader: &mut Reader) {
    for (key, listener, given) in reader.parse_family(&LISTENER_ATTRIBUTES, pairs) {
        match all
            .iter_mut()
            .find(|it| format!("{}-{}", it.transport, it.number).eq_ignore_ascii_case(listener))
        {
            Some(port) => port.listener_attributes = OF_LISTENER.check(key, given, reader),
            None => reader.not_honoured(key, "there is no such listener"),
        }
    }
}

fn warn_of_traps(
    all: &[PortConfig],
    request: &Request,
    target_type: TargetType,
    reader: &mut Reader,
) {
    let any = |holds: &dyn Fn(&PortConfig) -> bool| all.iter().any(holds);
    if request.client_affinity && any(&|port| port.tls.is_some()) {
        reader.not_honoured(
            "spec.sessionAffinity",
            "an NLB keeps no client on one target where it ends TLS",
        );
    }
    let is_local = request.traffic_policy != TrafficPolicy::Cluster;
    let has_default_port = reader.given(&CHECK_PORT).is_none();
    if is_local
        && has_default_port
        && target_type == TargetType::Instance
        && any(&|port| port.has_attribute(attributes::PROXY_PROTOCOL, "true"))
    {
        let why = format!(
            "checks carry the PROXY header, which kube-proxy cannot read: set {} to traffic-port and {} to TCP",
            CHECK_PORT.key, CHECK_PROTOCOL.key
        );
        reader.not_honoured("spec.healthCheckNodePort", &why);
    }
    if has_default_port
        && target_type == TargetType::Ip
        && any(&|port| port.transport == Transport::Udp)
    {
        let why =
            "no check speaks UDP, so set it to a TCP port of the pods, or none of them will pass";
        reader.not_honoured(CHECK_PORT.key, why);
    }
    let has_tls = any(&|port| port.tls.is_some());
    let has_http_check = any(&|port| port.check.http.is_some());
    for (annotation, has_effect, why) in [
        (&TLS_PORTS, has_tls, "no port has TLS"),
        (&TLS_POLICY, has_tls, "no port has TLS"),
        (&ALPN, has_tls, "no port has TLS"),
        (
            &CERTIFICATES,
            has_tls,
            "only a port that is TCP alone can have TLS",
        ),
        (&CHECK_PATH, has_http_check, "the check is TCP"),
        (&CHECK_CODES, has_http_check, "the check is TCP"),
    ] {
        if !has_effect && reader.given(annotation).is_some() {
            reader.not_honoured(annotation.key, why);
        }
    }
}

impl PortConfig {
    fn has_attribute(&self, key: &str, value: &str) -> bool {
        self.group_attributes.get(key).is_some_and(|it| it == value)
    }
}
