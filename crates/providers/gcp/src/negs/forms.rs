//! Which port goes to which backend service, from the long, the legacy or the short form.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use trimtab_core::text::{listed, nearest, quoted};
use trimtab_core::{Port, Problem, Problems, Service};

use super::entry::Entry;

use super::exposure::users_ports;
use super::json::{Scalar, parse_json};
use super::keys::{
    BACKEND_SERVICE, CONNECTIONS, EXPOSED, LEGACY_FORM, LONG_FORM, PORT, PORT_NAME, PORT_NAMES,
    PORTS, PREFIX, RATE, SHORT_FORM, STATUS, SYNC,
};
use super::ports::{find_port, port_list, unknown_port};
use crate::flags::{NegOptions, amount};
use crate::names::Path;

const UNKNOWN_KEYS_NAMED: usize = 20;
/// Each is read in every reconcile, so one Service must not name thousands.
pub(super) const MOST_BACKEND_SERVICES: usize = 100;

/// The entries of each port.
pub(super) type Targets = BTreeMap<u16, Vec<Entry>>;

/// What autoneg's annotations say.
#[derive(Debug, Default)]
pub(super) struct Forms {
    /// With names and defaults filled in.
    pub(super) targets: Targets,
    /// The sync annotation, if it is given.
    pub(super) sync: Option<SyncOptions>,
    /// Under the short form, trimtab asks for the groups itself.
    pub(super) is_short: bool,
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SyncOptions {
    pub(super) capacity_scaler: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LongForm {
    backend_services: Targets,
}

/// A misspelt key counts, so that it is reported and detaches nothing.
pub(super) fn asks_for_attachment(service: &Service) -> bool {
    let mut keys = [LONG_FORM, LEGACY_FORM].into_iter().chain(SHORT_FORM);
    keys.any(|key| service.metadata.value(key).is_some()) || unknown_keys(service).next().is_some()
}

fn unknown_keys(service: &Service) -> impl Iterator<Item = &str> {
    let is_known =
        |key: &str| SHORT_FORM.contains(&key) || [LONG_FORM, SYNC, STATUS].contains(&key);
    let keys = service.metadata.annotations.keys().map(String::as_str);
    keys.filter(move |key| key.starts_with(PREFIX) && !is_known(key))
}

impl Forms {
    pub(super) fn parse(
        service: &Service,
        options: &NegOptions,
        project: &str,
    ) -> Result<Self, Problems> {
        let mut parser = Parser {
            service,
            options,
            problems: Problems::default(),
            warnings: Vec::new(),
        };
        parser.refuse_unknown_keys();
        let long = parser.long_or_legacy_form();
        let mut short_keys = SHORT_FORM.to_vec();
        short_keys.retain(|key| service.metadata.value(key).is_some());
        let short = short_keys.first().and_then(|key| {
            let targets = parser.accept(short_form(service, project))?;
            parser.complete(key, targets)
        });
        let sync = service.metadata.value(SYNC);
        let sync = sync.and_then(|json| parser.accept(parse_json(SYNC, json)));

        if long.is_some() && short.is_some() && long != short {
            parser.problems.push(Problem::invalid(format!(
                "{} and {LONG_FORM} ask for different things: keep one form",
                listed(short_keys)
            )));
        }
        parser.problems.or(Self {
            is_short: short.is_some(),
            targets: long.or(short).unwrap_or_default(),
            sync,
            warnings: parser.warnings,
        })
    }

    /// Each port with each of its entries.
    pub(super) fn entries(&self) -> impl Iterator<Item = (u16, &Entry)> {
        self.targets
            .iter()
            .flat_map(|(port, entries)| entries.iter().map(|entry| (*port, entry)))
    }
}

struct Parser<'a> {
    service: &'a Service,
    options: &'a NegOptions,
    problems: Problems,
    warnings: Vec<String>,
}

impl Parser<'_> {
    fn accept<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.problems.push(problem)).ok()
    }

    fn refuse_unknown_keys(&mut self) {
        for key in unknown_keys(self.service).take(UNKNOWN_KEYS_NAMED) {
            let meant = nearest(key, SHORT_FORM.into_iter().chain([LONG_FORM, SYNC]));
            let message = format!("{key} is unknown: did you mean {meant}?");
            self.problems.push(Problem::invalid(message));
        }
    }

    fn long_or_legacy_form(&mut self) -> Option<Targets> {
        let metadata = &self.service.metadata;
        if let Some(json) = metadata.value(LONG_FORM) {
            let form: LongForm = self.accept(parse_json(LONG_FORM, json))?;
            return self.complete(LONG_FORM, form.backend_services);
        }
        let json = metadata.value(LEGACY_FORM)?;
        self.accept(legacy_form(self.service, json))
    }

    /// Fills in names and defaults, and checks the result.
    fn complete(&mut self, key: &str, given: Targets) -> Option<Targets> {
        if given.values().flatten().count() > MOST_BACKEND_SERVICES {
            self.problems.push(Problem::invalid(format!(
                "{key} has too many entries: use at most {MOST_BACKEND_SERVICES}"
            )));
            return None;
        }
        let mut targets = Targets::new();
        for (port, entries) in given {
            let mut by_name = BTreeMap::new();
            for mut entry in entries {
                self.fill_in_defaults(port, &mut entry);
                self.accept(check(self.service, key, port, &entry))?;
                let earlier = by_name.insert(entry.name.clone(), entry.clone());
                if earlier.is_some_and(|earlier| earlier != entry) {
                    self.warnings.push(format!(
                        "{key}, port {port}: only the last entry for {} is honoured, as by autoneg",
                        entry.name
                    ));
                }
            }
            targets.insert(port, by_name.into_values().collect());
        }
        Some(targets)
    }

    fn fill_in_defaults(&self, port: u16, entry: &mut Entry) {
        let options = self.options;
        if entry.name.is_empty() || !options.enable_custom_service_names {
            let template = &options.default_backendservice_name;
            entry.name = template.name(self.service.name(), port);
        }
        if entry.max_rate_per_endpoint > 0.0 || entry.max_connections_per_endpoint > 0.0 {
            return;
        }
        if options.max_rate_per_endpoint > 0.0 {
            entry.max_rate_per_endpoint = options.max_rate_per_endpoint;
        } else {
            entry.max_connections_per_endpoint = options.max_connections_per_endpoint;
        }
    }
}

fn check(service: &Service, key: &str, port: u16, entry: &Entry) -> Result<(), Problem> {
    if find_port(service, port).is_none() {
        return Err(unknown_port(service, key, &port.to_string()));
    }
    match entry.fault() {
        Some(fault) => Err(Problem::invalid(format!("{key}, port {port}: {fault}"))),
        None => Ok(()),
    }
}

/// Its backend service is named after the Service by default, and the flags do not apply.
fn legacy_form(service: &Service, json: &str) -> Result<Targets, Problem> {
    let mut entry: Entry = parse_json(LEGACY_FORM, json)?;
    if entry.name.is_empty() {
        entry.name = service.name().name.clone();
    }
    let [port] = Vec::from_iter(users_ports(service))[..] else {
        return Err(Problem::invalid(format!(
            "{LEGACY_FORM} needs exactly one port in exposed_ports of {EXPOSED}"
        )));
    };
    check(service, LEGACY_FORM, port, &entry)?;
    Ok(Targets::from([(port, vec![entry])]))
}

fn short_form(service: &Service, project: &str) -> Result<Targets, Problem> {
    let value = |key| service.metadata.value(key);
    let limit = |key| match value(key) {
        Some(text) => amount(text).map_err(|fix| not_allowed(key, text, fix)),
        None => Ok(0.0),
    };
    let mut entry = Entry {
        max_rate_per_endpoint: limit(RATE)?,
        max_connections_per_endpoint: limit(CONNECTIONS)?,
        ..Entry::default()
    };
    if value(RATE).is_some() && value(CONNECTIONS).is_some() {
        return Err(Problem::invalid(format!(
            "{RATE} contradicts {CONNECTIONS}: remove one of them"
        )));
    }
    if let Some(target) = value(BACKEND_SERVICE) {
        let path = Path::of(target);
        entry.name = path.name().to_owned();
        entry.region = path.part("regions").unwrap_or_default().to_owned();
        if target.contains('/') && entry.backend_service(project) != path {
            let fix =
                format!("use a name, or the URL of a backend service in the project {project}");
            return Err(not_allowed(BACKEND_SERVICE, target, &fix));
        }
    }
    let ports = selected_ports(service)?.into_iter();
    Ok(ports.map(|port| (port, vec![entry.clone()])).collect())
}

fn not_allowed(key: &str, value: &str, fix: &str) -> Problem {
    Problem::invalid(format!("{key}: {} is not allowed: {fix}", quoted(value)))
}

fn selected_ports(service: &Service) -> Result<BTreeSet<u16>, Problem> {
    let mut selected = BTreeSet::new();
    for key in [PORT_NAME, PORT_NAMES, PORT, PORTS] {
        for word in words(key, service.metadata.value(key).unwrap_or_default())? {
            let is_meant = |port: &&Port| match key {
                PORT | PORTS => word.parse() == Ok(port.number),
                _ => service.port_name(port).eq_ignore_ascii_case(&word),
            };
            let port = service.ports().iter().find(is_meant);
            let port = port.ok_or_else(|| unknown_port(service, key, &word))?;
            selected.insert(port.number);
        }
    }
    if selected.is_empty() {
        selected = users_ports(service);
    }
    if !selected.is_empty() {
        return Ok(selected);
    }

    let all: BTreeSet<u16> = service.ports().iter().map(|port| port.number).collect();
    if all.len() != 1 {
        return Err(Problem::invalid(format!(
            "set {PORT_NAME} or {PORT}: the Service has the ports {}",
            port_list(service)
        )));
    }
    Ok(all)
}

/// Splits `a,b` or a JSON array.
fn words(key: &str, list: &str) -> Result<Vec<String>, Problem> {
    if list.starts_with('[') {
        let items: Vec<Scalar> = parse_json(key, list)?;
        return Ok(items.iter().map(Scalar::text).collect());
    }
    let words = list.split(',').map(str::trim);
    Ok(words
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect())
}
