//! Which port goes to which backend service, from the long, the legacy or the short form.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use trimtab_core::companion::Object;
use trimtab_core::text::{listed, nearest, quoted};
use trimtab_core::{Problem, Problems};

use super::entry::{Entry, amount, parse_json};
use super::keys::*;
use super::{Options, exposure};
use crate::api::json::{items, number, text};
use crate::names::{Path, is_name};

#[derive(Clone, Debug, Default)]
pub(super) struct Request {
    /// With names and defaults filled in.
    pub(super) targets: BTreeMap<u16, Vec<Entry>>,
    /// The sync annotation, if it is given.
    pub(super) syncs_scaler: Option<bool>,
    /// trimtab is to ask for the groups itself.
    pub(super) is_short: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LongForm {
    backend_services: BTreeMap<u16, Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sync {
    capacity_scaler: bool,
}

fn short_keys(service: &Object) -> Vec<&'static str> {
    SHORT_FORM
        .into_iter()
        .filter(|key| service.annotation(key).is_some())
        .collect()
}

/// A misspelt key counts, so that it is reported and detaches nothing.
fn unknown_keys(service: &Object) -> impl Iterator<Item = &str> {
    let is_known = |key: &&str| SHORT_FORM.contains(key) || [LONG_FORM, SYNC, STATUS].contains(key);
    service
        .annotation_keys()
        .filter(move |key| key.starts_with(PREFIX) && !is_known(key))
}

pub(super) fn is_asked_by(service: &Object) -> bool {
    [LONG_FORM, LEGACY_FORM]
        .iter()
        .any(|key| service.annotation(key).is_some())
        || !short_keys(service).is_empty()
        || unknown_keys(service).next().is_some()
}

/// Each port's number and name.
pub(super) fn ports(service: &Object) -> Vec<(u16, &str)> {
    items(&service.content()["spec"]["ports"])
        .map(|port| (number(&port["port"]), text(&port["name"])))
        .collect()
}

pub(super) fn port_list(service: &Object) -> String {
    listed(
        ports(service)
            .iter()
            .map(|(number, name)| format!("{name} {number}").trim().to_owned()),
    )
}

impl Entry {
    pub(super) fn path(&self, project: &str) -> Path {
        let scope = if self.region.is_empty() {
            "global".to_owned()
        } else {
            format!("regions/{}", self.region)
        };
        Path::of(&format!(
            "projects/{project}/{scope}/backendServices/{}",
            self.name
        ))
    }
}

impl Request {
    pub(super) fn parse(
        service: &Object,
        options: &Options,
        project: &str,
    ) -> Result<Self, Problems> {
        let hint = |key| {
            Problem::invalid(format!(
                "{key} is unknown: did you mean {}?",
                nearest(key, SHORT_FORM.into_iter().chain([LONG_FORM, SYNC]))
            ))
        };
        let mut problems: Problems = unknown_keys(service).take(20).map(hint).collect();
        let mut read =
            |result: Result<_, Problem>| result.map_err(|problem| problems.push(problem)).ok();
        let long = match (
            service.annotation(LONG_FORM),
            service.annotation(LEGACY_FORM),
        ) {
            (Some(json), _) => read(parse_json(LONG_FORM, json).and_then(|it: LongForm| {
                complete(LONG_FORM, it.backend_services, service, options)
            })),
            (None, Some(json)) => read(legacy(json, service)),
            (None, None) => None,
        };
        let keys = short_keys(service);
        let short = keys.first().and_then(|key| {
            read(short(service, project).and_then(|it| complete(key, it, service, options)))
        });
        let sync = service
            .annotation(SYNC)
            .map(|json| parse_json::<Sync>(SYNC, json))
            .transpose();
        let sync = sync
            .map_err(|problem| problems.push(problem))
            .ok()
            .flatten();
        if long.is_some() && short.is_some() && long != short {
            problems.push(Problem::invalid(format!(
                "{} and {LONG_FORM} ask for different things: keep one form",
                listed(&keys)
            )));
        }
        problems.or(Self {
            is_short: short.is_some(),
            targets: long.or(short).unwrap_or_default(),
            syncs_scaler: sync.map(|it| it.capacity_scaler),
        })
    }
}

/// Fills in names and defaults, and checks the result.
fn complete(
    key: &str,
    mut targets: BTreeMap<u16, Vec<Entry>>,
    service: &Object,
    options: &Options,
) -> Result<BTreeMap<u16, Vec<Entry>>, Problem> {
    for (port, entries) in &mut targets {
        for entry in entries.iter_mut() {
            if entry.name.is_empty() || !options.enable_custom_service_names {
                entry.name = options
                    .default_backendservice_name
                    .name(&service.name(), *port);
            }
            if entry.max_rate_per_endpoint == 0.0 && entry.max_connections_per_endpoint == 0.0 {
                entry.max_rate_per_endpoint = options.max_rate_per_endpoint;
                entry.max_connections_per_endpoint = if options.max_rate_per_endpoint > 0.0 {
                    0.0
                } else {
                    options.max_connections_per_endpoint
                };
            }
            check(key, *port, entry, service)?;
        }
        // As in autoneg, the last entry of a name wins.
        let by_name: BTreeMap<_, _> = entries
            .drain(..)
            .map(|entry| (entry.name.clone(), entry))
            .collect();
        entries.extend(by_name.into_values());
    }
    Ok(targets)
}

fn check(key: &str, port: u16, entry: &Entry, service: &Object) -> Result<(), Problem> {
    let bad_name = [&entry.name]
        .into_iter()
        .chain(Some(&entry.region).filter(|it| !it.is_empty()))
        .find(|it| !is_name(it));
    let fault = match (bad_name, entry.metrics_fault()) {
        _ if ports(service).iter().all(|(number, _)| *number != port) => {
            format!("the Service has only the ports {}", port_list(service))
        }
        (Some(name), _) => {
            format!(
                "{} is no name: use lower-case letters, digits and inner hyphens",
                quoted(name)
            )
        }
        (None, Some(fault)) => fault.to_owned(),
        (None, None) => return Ok(()),
    };
    Err(Problem::invalid(format!("{key}, port {port}: {fault}")))
}

/// Named after the Service by default, and untouched by the flags.
fn legacy(json: &str, service: &Object) -> Result<BTreeMap<u16, Vec<Entry>>, Problem> {
    let mut entry: Entry = parse_json(LEGACY_FORM, json)?;
    if entry.name.is_empty() {
        entry.name = service.name().name;
    }
    match exposure::users_ports(service)[..] {
        [port] => check(LEGACY_FORM, port, &entry, service).map(|()| [(port, vec![entry])].into()),
        _ => Err(Problem::invalid(format!(
            "{LEGACY_FORM} needs exactly one port in exposed_ports of {EXPOSED}"
        ))),
    }
}

fn short(service: &Object, project: &str) -> Result<BTreeMap<u16, Vec<Entry>>, Problem> {
    let bad = |key: &str, fix: &str| {
        Problem::invalid(format!(
            "{key}: {} is not allowed: {fix}",
            quoted(service.annotation(key).unwrap_or_default())
        ))
    };
    let limit = |key| {
        service
            .annotation(key)
            .map_or(Ok(0.0), |text| amount(text).map_err(|fix| bad(key, fix)))
    };
    let mut entry = Entry {
        max_rate_per_endpoint: limit(RATE)?,
        max_connections_per_endpoint: limit(CONNECTIONS)?,
        ..Entry::default()
    };
    if service
        .annotation(RATE)
        .and(service.annotation(CONNECTIONS))
        .is_some()
    {
        return Err(Problem::invalid(format!(
            "{RATE} contradicts {CONNECTIONS}: remove one of them"
        )));
    }
    if let Some(target) = service.annotation(BACKEND_SERVICE) {
        let path = Path::of(target);
        (entry.name, entry.region) = (
            path.name().to_owned(),
            path.part("regions").unwrap_or_default().to_owned(),
        );
        if target.contains('/') && entry.path(project) != path {
            return Err(bad(
                BACKEND_SERVICE,
                &format!("use a name, or the URL of a backend service in the project {project}"),
            ));
        }
    }
    Ok(selected_ports(service)?
        .into_iter()
        .map(|port| (port, vec![entry.clone()]))
        .collect())
}

fn selected_ports(service: &Object) -> Result<BTreeSet<u16>, Problem> {
    let (all, mut selected) = (ports(service), BTreeSet::new());
    for key in [PORT_NAME, PORT_NAMES, PORT, PORTS] {
        for word in service
            .annotation(key)
            .map_or(Ok(Vec::new()), |list| words(key, list))?
        {
            let is_it = |(number, name): &&(u16, &str)| {
                if [PORT, PORTS].contains(&key) {
                    word.parse() == Ok(*number)
                } else {
                    name.eq_ignore_ascii_case(&word)
                }
            };
            let missing = || {
                Problem::invalid(format!(
                    "{key}: {} is no port of the Service: use one of {}",
                    quoted(&word),
                    port_list(service)
                ))
            };
            selected.insert(all.iter().find(is_it).ok_or_else(missing)?.0);
        }
    }
    if selected.is_empty() {
        selected.extend(exposure::users_ports(service));
    }
    let numbers: BTreeSet<_> = all.iter().map(|(number, _)| *number).collect();
    match (selected.is_empty(), numbers.len()) {
        (false, _) => Ok(selected),
        (true, 1) => Ok(numbers),
        (true, _) => Err(Problem::invalid(format!(
            "set {PORT_NAME} or {PORT}: the Service has the ports {}",
            port_list(service)
        ))),
    }
}

/// From `a,b` or a JSON array.
fn words(key: &str, list: &str) -> Result<Vec<String>, Problem> {
    if list.starts_with('[') {
        let word = |value: Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), |word| word.trim().to_owned())
        };
        return Ok(parse_json::<Vec<Value>>(key, list)?
            .into_iter()
            .map(word)
            .collect());
    }
    Ok(list
        .split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect())
}
