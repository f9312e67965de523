//! What the annotations say, checked against the API's limits.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use trimtab_core::annotation::{Annotation, common};
use trimtab_core::text::quoted;
use trimtab_core::{KUBE_PROXY_PORT, Port, Protocol, Reader, Reference, Request, TrafficPolicy};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::annotations::*;
use crate::marks;
use crate::model::{CheckMode, HealthCheck, MOST_LISTENERS, Strategy};

/// What the vendor's annotations ask for.
#[derive(Default)]
pub struct Config {
    /// It is `None` if the annotation is absent.
    pub(crate) external: Option<bool>,
    pub(crate) id: Option<Reference>,
    pub(crate) name: Option<Reference>,
    pub(crate) description: String,
    pub(crate) pool_id: Option<Uuid>,
    pub(crate) nodepool: Option<Reference>,
    /// The nodepool's cluster, once for each spelling that is given.
    pub(crate) clusters: Vec<Reference>,
    pub(crate) strategy: Strategy,
    pub(crate) listener_name: Option<String>,
    pub(crate) listener_description: String,
    /// Whether an annotation gives the port to check, which otherwise follows the Service.
    pub(crate) has_check_port: bool,
    /// There is one for each of the request's ports.
    pub(crate) checks: Vec<HealthCheck>,
}

impl Config {
    pub(crate) fn parse(request: &Request, reader: &mut Reader) -> Self {
        let mut config = Self::default();
        config.read_nlb(request, reader);
        config.read_pool(reader);
        config.read_listeners(request, reader);
        config
    }

    /// Whether the Service asks for an NLB that exists already.
    pub(crate) fn wants_existing(&self, request: &Request) -> bool {
        self.external == Some(true) || request.load_balancer.is_some()
    }

    fn read_nlb(&mut self, request: &Request, reader: &mut Reader) {
        self.external = reader.get(&EXTERNAL);
        self.name = reader.reference(&NAME);
        self.id = reader.parse(&ID, uuid).map(|id| Reference {
            source: ID.key,
            target: id.to_string(),
        });
        if let Some(named) = &request.load_balancer
            && self.external == Some(false)
        {
            let external = Reference {
                source: EXTERNAL.key,
                target: "false".to_owned(),
            };
            reader.reject(named.contradicts(&external).message);
        }

        if self.wants_existing(request) {
            let why = "an existing NLB is never changed";
            warn_if_given(&[&DESCRIPTION, &common::LABELS], why, reader);
        } else {
            self.description = reader.get(&DESCRIPTION).unwrap_or_default();
        }
        for fault in marks::label_faults(&request.labels) {
            reader.reject(format!("{}: {fault}", common::LABELS.key));
        }
    }

    fn read_pool(&mut self, reader: &mut Reader) {
        self.pool_id = reader.parse(&POOL_ID, uuid);
        self.nodepool = reader.reference(&NODEPOOL);
        let spellings = [&CLUSTER, &CLUSTER_ALIAS];
        if self.nodepool.is_some() {
            for spelling in spellings {
                self.clusters.extend(reader.reference(spelling));
            }
        } else {
            let why = format!("it only qualifies {}", NODEPOOL.key);
            warn_if_given(&spellings, &why, reader);
        }
    }

    fn read_listeners(&mut self, request: &Request, reader: &mut Reader) {
        let count = request.ports.len();
        if count > MOST_LISTENERS {
            reader.reject(format!(
                "spec.ports: {count} ports are too many: an NLB takes {MOST_LISTENERS}, \
                 so move some to another Service"
            ));
        }
        if count == 1 {
            self.listener_name = reader.get(&LISTENER_NAME);
            self.listener_description = reader.get(&LISTENER_DESCRIPTION).unwrap_or_default();
        } else {
            let why = "the Service has several ports";
            warn_if_given(&[&LISTENER_NAME, &LISTENER_DESCRIPTION], why, reader);
        }
        self.strategy = reader.parse(&STRATEGY, api_word).unwrap_or_default();

        let settings = CheckSettings::read(reader);
        self.has_check_port = settings.port.is_some();
        for port in &request.ports {
            self.checks.push(settings.check_for(port, request));
        }
        if self.checks.iter().all(|check| check.uri.is_none()) {
            warn_if_given(&[&CHECK_URI], "a tcp check has no path", reader);
        }
    }
}

fn warn_if_given(annotations: &[&Annotation], why: &str, reader: &mut Reader) {
    for annotation in annotations {
        if reader.given(annotation).is_some() {
            reader.not_honoured(annotation.key, why);
        }
    }
}

/// Takes only the form with hyphens. Any other would differ from the output, and be overwritten.
fn uuid(text: &str) -> Option<Uuid> {
    text.parse().ok().map(Hyphenated::into_uuid)
}

fn api_word<T: DeserializeOwned>(word: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(word)).ok()
}

/// The annotations about health checks, which hold for all ports.
struct CheckSettings {
    mode: Option<CheckMode>,
    port: Option<u16>,
    uri: Option<String>,
    interval: Option<u32>,
    timeout: Option<u32>,
    retries: Option<u32>,
}

impl CheckSettings {
    fn read(reader: &mut Reader) -> Self {
        let settings = Self {
            mode: reader.parse(&CHECK_MODE, api_word),
            port: reader.get(&CHECK_PORT),
            uri: reader.get(&CHECK_URI),
            interval: reader.get(&CHECK_INTERVAL),
            timeout: reader.get(&CHECK_TIMEOUT),
            retries: reader.get(&CHECK_RETRIES),
        };
        if let Some((interval, timeout)) = settings.interval.zip(settings.timeout)
            && timeout > interval
        {
            let given = reader.given(&CHECK_TIMEOUT).or(CHECK_TIMEOUT.default);
            reader.reject(format!(
                "{}: {} is not allowed: use at most the {interval}s of {}",
                CHECK_TIMEOUT.key,
                quoted(given.unwrap_or_default()),
                CHECK_INTERVAL.key
            ));
        }
        settings
    }

    fn check_for(&self, port: &Port, request: &Request) -> HealthCheck {
        let port = self.port.unwrap_or_else(|| port_to_check(port, request));
        // kube-proxy accepts connections on Nodes without a pod too. Only its HTTP status tells.
        let is_kube_proxy = port == KUBE_PROXY_PORT || Some(port) == local_check_port(request);
        let mode = match self.mode {
            Some(mode) => mode,
            None if is_kube_proxy => CheckMode::Http,
            None => CheckMode::Tcp,
        };
        let uri = match self.uri.as_deref() {
            _ if mode == CheckMode::Tcp => None,
            Some(uri) => Some(uri),
            None if is_kube_proxy => Some("/healthz"),
            None => Some("/"),
        };
        HealthCheck {
            mode,
            port: Some(port),
            uri: uri.map(str::to_owned),
            tls_sni: None,
            interval: self.interval,
            timeout: self.timeout,
            retries: self.retries,
        }
    }
}

fn local_check_port(request: &Request) -> Option<u16> {
    match request.traffic_policy {
        TrafficPolicy::Cluster => None,
        TrafficPolicy::Local {
            health_check_node_port,
        } => Some(health_check_node_port),
    }
}

/// The API has no UDP check, so a UDP port is checked on a TCP port that answers.
fn port_to_check(port: &Port, request: &Request) -> u16 {
    let mut tcp_ports = request.ports.clone();
    tcp_ports.retain(|other| other.protocol == Protocol::Tcp);
    let same_number = tcp_ports.iter().find(|other| other.number == port.number);
    let tcp_port = same_number.or(tcp_ports.first());
    local_check_port(request)
        .or(tcp_port.and_then(|port| port.node_port))
        .unwrap_or(KUBE_PROXY_PORT)
}
