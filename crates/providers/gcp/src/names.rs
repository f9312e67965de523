//! Names and paths of resources. Names are stored in clouds: never change how they are made.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trimtab_core::{ClusterId, Digest, ObjectName, Owner};

pub(crate) const LONGEST_NAME: usize = 63;
const STEM_DIGITS: usize = 12;

pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && text
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

/// Parses a project's ID. Old ones have a domain and a colon before the name.
pub(crate) fn project_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_lowercase();
    if is_name(&id.replace(['.', ':'], "-")) {
        Ok(id)
    } else {
        Err("use the project's ID, not its number: lower-case letters, digits and hyphens")
    }
}

/// How the names of one Service's resources begin. It comes first, so that no cut can lose it.
pub(crate) fn stem(owner: Digest) -> String {
    format!("tt1-{:.STEM_DIGITS$}", owner.to_string())
}

/// The stem of a name that has one.
pub(crate) fn stem_of(name: &str) -> Option<&str> {
    name.get(.."tt1-".len() + STEM_DIGITS)
        .filter(|stem| stem.starts_with("tt1-"))
}

/// `tt1-<digest>-<namespace>-<name>-<suffix>`, with the readable middle cut to fit.
pub(crate) fn own(owner: &Owner, suffix: &str) -> String {
    let ObjectName { namespace, name } = owner.stored_name();
    let head = format!("{}-{namespace}-{name}", stem(owner.digest()));
    format!(
        "{head:.room$}-{suffix}",
        room = LONGEST_NAME - 1 - suffix.len()
    )
}

pub(crate) fn shared(cluster: &ClusterId, suffix: &str) -> String {
    format!("{}-shared-{suffix}", shared_stem(cluster))
}

fn shared_stem(cluster: &ClusterId) -> String {
    stem(Digest::of(&cluster.to_string()))
}

/// How the names of all that a Service has of trimtab's making begin.
#[derive(Clone)]
pub(crate) struct Stems {
    pub(crate) own: String,
    pub(crate) shared: String,
}

impl Stems {
    pub(crate) fn of(owner: &Owner) -> Self {
        Self {
            own: stem(owner.digest()),
            shared: shared_stem(&owner.cluster),
        }
    }
}

/// Five digits that tell resources of one kind and Service apart.
pub(crate) fn variant(text: &str) -> String {
    format!("{:.5}", Digest::of(text).to_string())
}

/// Cuts fields in proportion until they fit, exactly as Google's controllers do.
pub(crate) fn trim_evenly(fields: &[&str], budget: usize) -> Vec<String> {
    let mut lengths: Vec<_> = fields.iter().map(|field| field.len()).collect();
    let total: usize = lengths.iter().sum();
    if total > budget {
        for length in &mut lengths {
            *length = length.saturating_sub(*length * (total - budget) / total + 1);
        }
        let spare = budget.saturating_sub(lengths.iter().sum());
        for length in lengths.iter_mut().take(spare) {
            *length += 1;
        }
    }
    fields
        .iter()
        .zip(lengths)
        .map(|(field, length)| format!("{field:.length$}"))
        .collect()
}

pub(crate) fn gke_hash(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref()
        .iter()
        .take(8)
        .filter_map(|byte| char::from_digit(u32::from(byte % 36), 36))
        .collect()
}

/// Every name that GKE's controller derives for a Service, apart from groups in extra subnets.
pub(crate) fn gke_names(system_uid: &str, service: &ObjectName, service_uid: &str) -> Vec<String> {
    let ObjectName { namespace, name } = service;
    let cluster = gke_hash(system_uid);
    let hash = gke_hash(&format!("{cluster};{namespace};{name}"));
    let derived = |kind: &str, budget| {
        format!(
            "k8s2-{kind}{cluster}-{}-{hash}",
            trim_evenly(&[namespace, name], budget).join("-")
        )
    };
    let plus = |base: &str, suffix: &str| {
        format!("{base:.room$}{suffix}", room = LONGEST_NAME - suffix.len())
    };
    let rules = ["tcp-", "udp-", "l3-"].map(|kind| derived(kind, 39 - kind.len()));
    let bases = rules.into_iter().chain([
        derived("", 39),
        format!("a{:.31}", service_uid.replace('-', "")),
    ]);
    let mut names: Vec<_> = bases
        .flat_map(|base| [plus(&base, "-ipv6"), base])
        .collect();
    names.extend(["-fw", "-fw-ipv6"].map(|suffix| plus(&derived("", 39), suffix)));
    names.extend([derived("", 34) + "-deny", derived("", 29) + "-deny-ipv6"]);
    names
}

/// The region of a zone, whose name is the region's and a letter.
pub(crate) fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or("", |(region, _)| region)
}

/// A resource's URL from `projects/` on, which is the part that every form of it shares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Path(Arc<str>);

impl Path {
    pub(crate) fn of(url: &str) -> Self {
        Self(
            url.find("projects/")
                .map_or(url, |start| &url[start..])
                .into(),
        )
    }

    pub(crate) fn join(&self, part: &str) -> Self {
        Self(format!("{}/{part}", self.0).into())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The name, after the zone if it has one.
    pub(crate) fn zonal_name(&self) -> String {
        match self.part("zones") {
            Some(zone) => format!("{zone}/{}", self.name()),
            None => self.name().to_owned(),
        }
    }

    /// Whether the resource is in a collection of this name, such as `addresses`.
    pub(crate) fn is_in(&self, collection: &str) -> bool {
        self.collection().name() == collection
    }

    pub(crate) fn collection(&self) -> Self {
        Self(
            self.0
                .rsplit_once('/')
                .map_or("", |(parent, _)| parent)
                .into(),
        )
    }

    /// The segment after `projects`, `regions` or `zones`.
    pub(crate) fn part(&self, kind: &str) -> Option<&str> {
        let segments: Vec<_> = self.0.split('/').collect();
        segments
            .chunks_exact(2)
            .take(2)
            .find(|pair| pair[0] == kind)
            .map(|pair| pair[1])
    }

    /// The form that the API reads back, and that a backend's group must be sent in.
    pub(crate) fn url(&self) -> String {
        format!("https://www.googleapis.com/compute/v1/{}", self.0)
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.url())
    }
}

impl<'de> Deserialize<'de> for Path {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|url| Self::of(&url))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(namespace: &str, name: &str) -> Owner {
        Owner::from_stored("prod".parse().unwrap(), ObjectName::new(namespace, name))
    }

    #[test]
    fn names_are_stable_and_long_ones_do_not_collide() {
        assert_eq!(
            own(&owner("shop", "web"), "ilb"),
            "tt1-63bb647e76dc-shop-web-ilb"
        );
        let long = ["a", "b"].map(|end| {
            own(
                &owner(&"n".repeat(63), &format!("{}{end}", "s".repeat(62))),
                "fw-12345",
            )
        });
        assert!(
            long.iter().all(|name| is_name(name)) && long[0] != long[1],
            "{long:?}"
        );
    }

    #[test]
    fn gkes_names_are_recomputed() {
        let names = |uid, namespace, name| {
            gke_names(
                uid,
                &owner(namespace, name).object,
                "688bc316-9d65-4030-81e3-c771278fa3dc",
            )
        };
        assert!(
            names("kubesystem-uid1", "namespace", "name")
                .contains(&"k8s2-7kpbhpki-namespace-name-956p2p7x".to_owned())
        );
        // As GKE's controller made them.
        let names = names("ba5590dd-e7f8-41ce-9e33-2850a3956359", "default", "ilb");
        for name in [
            "k8s2-kk26yaqr-default-ilb-0idvfbk1",
            "k8s2-tcp-kk26yaqr-default-ilb-0idvfbk1",
            "a688bc3169d65403081e3c771278fa3d",
        ] {
            assert!(names.contains(&name.to_owned()), "{name}");
        }
    }

    #[test]
    fn every_form_of_a_url_gives_one_path() {
        let path = Path::of("projects/zones/regions/r/addresses/a");
        assert_eq!(
            Path::of(
                "https://compute.googleapis.com/compute/beta/projects/zones/regions/r/addresses/a"
            ),
            path
        );
        assert_eq!(
            (
                path.part("projects"),
                path.part("regions"),
                path.part("zones")
            ),
            (Some("zones"), Some("r"), None)
        );
    }
}
