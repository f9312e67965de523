//! Reads how a port's connections are shared among several backends.

use std::collections::BTreeMap;
use std::fmt;

use super::reader::Reader;
use super::request::{Share, Split};
use crate::model::annotation::common::WEIGHTS;
use crate::model::annotation::pairs;
use crate::model::network::Port;
use crate::text::quoted;

const HEAVIEST: u32 = 1_000_000;

/// The value of `trimtab.dev/weights`: for each port, the weight of each target, all by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights(pub BTreeMap<String, BTreeMap<String, u32>>);

impl Weights {
    /// Returns `None` unless the text has the form `PORT=TARGET:WEIGHT+TARGET:WEIGHT,…`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut ports = BTreeMap::new();
        for (port, list) in pairs(text)? {
            let mut targets = BTreeMap::new();
            for share in list.split('+') {
                let (target, weight) = share.split_once(':')?;
                let weight = weight.trim().parse().ok()?;
                if weight > HEAVIEST || targets.insert(target.trim().to_owned(), weight).is_some() {
                    return None;
                }
            }
            ports.insert(port, targets);
        }
        Some(Self(ports))
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ports = Vec::new();
        for (port, targets) in &self.0 {
            let shares: Vec<String> = targets
                .iter()
                .map(|(target, weight)| format!("{target}:{weight}"))
                .collect();
            ports.push(format!("{port}={}", shares.join("+")));
        }
        f.write_str(&ports.join(","))
    }
}

/// `most` is the number of targets that the cloud can give a weight.
pub(super) fn splits(cloud: &str, most: usize, reader: &mut Reader) -> Vec<Split> {
    let Some(weights) = reader.parse(&WEIGHTS, Weights::parse) else {
        return Vec::new();
    };
    if most == 0 {
        let why = format!("{cloud} cannot split traffic, and would open every target as a port");
        reader.cannot_do_without(WEIGHTS.key, &why);
        return Vec::new();
    }
    if reader.service().has_local_traffic() {
        reader.reject(format!(
            "{} does not work with externalTrafficPolicy Local, whose health check cannot tell \
             the targets apart: use Cluster",
            WEIGHTS.key
        ));
    }
    let mut splits = Vec::new();
    for (port, targets) in &weights.0 {
        match split(port, targets, most, reader) {
            Ok(split) => splits.push(split),
            Err(fault) => reader.reject(format!("{}: {fault}", WEIGHTS.key)),
        }
    }
    splits
}

fn split(
    name: &str,
    targets: &BTreeMap<String, u32>,
    most: usize,
    reader: &Reader,
) -> Result<Split, String> {
    let service = reader.service();
    let find = |name: &str| {
        let mut ports = service.ports().iter().copied();
        let port = ports.find(|port| service.port_name(port) == name);
        port.ok_or_else(|| format!("{} is not the name of a port of the Service", quoted(name)))
    };
    let port = find(name)?;
    let mut shares = Vec::new();
    for (target, weight) in targets {
        let target = find(target)?;
        if target.protocol != port.protocol {
            return Err(format!("{port} cannot send to {target}: use one protocol"));
        }
        let weight = *weight;
        shares.push(Share { target, weight });
    }

    let count = shares.iter().filter(|share| share.weight > 0).count();
    if !(1..=most).contains(&count) {
        return Err(format!(
            "{port} has {count} targets with a weight above 0: use from 1 to {most}"
        ));
    }
    Ok(Split { port, shares })
}

/// Whether a port only takes a share of another, so that nothing listens on it.
pub(super) fn is_only_a_target(port: Port, splits: &[Split]) -> bool {
    let mut shares = splits.iter().flat_map(|split| &split.shares);
    shares.any(|share| share.target == port) && splits.iter().all(|split| split.port != port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_read_and_written() {
        let weights = Weights::parse("web = blue:70 + green:0,\ndns=dns:1").unwrap();
        assert_eq!(weights.to_string(), "dns=dns:1,web=blue:70+green:0");
        for text in [
            "web",
            "web=",
            "web=a",
            "web=a:-1",
            "web=a:1+a:2",
            "web=a:1000001",
        ] {
            assert_eq!(Weights::parse(text), None, "{text}");
        }
    }
}
