//! Ownership marks as tags, stored format 1.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use trimtab_core::text::quoted;
use trimtab_core::{ClusterId, Digest, Mark, ObjectName, Owner, Retention};

use crate::attributes::Attributes;
use crate::resource::{Item, Spec};

pub(crate) type Pairs = BTreeMap<String, String>;

const PREFIX: &str = "trimtab.dev/";
const FORMAT: &str = "trimtab.dev/format";
const CLUSTER: &str = "trimtab.dev/cluster";
/// `namespace/name`. What the cluster's Services share has none.
const SERVICE: &str = "trimtab.dev/service";
const RETAIN: &str = "trimtab.dev/retain";
/// Short digests of the tags and attributes that the Service asked for, to tell them from others'.
const USER_TAGS: &str = "trimtab.dev/tags";
const ATTRIBUTES: &str = "trimtab.dev/attributes";
/// Seconds since 1970 at which an NLB got its successor.
const RETIRED_AT: &str = "trimtab.dev/retired-at";
/// The listener that a target group is for, as `<port> <NLB>`.
const LISTENER: &str = "trimtab.dev/listener";

const VENDOR_CLUSTER: &str = "elbv2.k8s.aws/cluster";
const VENDOR_STACK: &str = "service.k8s.aws/stack";
const VENDOR_RESOURCE: &str = "elbv2.k8s.aws/resource";
/// Of a resource's 50 tags, the rest are left for marks and for others.
const MOST_TAGS: usize = 36;

/// All tags of a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags(pub(crate) Pairs);

fn short_digest(key: &str) -> String {
    Digest::of(key).to_string().chars().take(6).collect()
}

impl Tags {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// A mark of a later format, or a damaged one, is still a mark: it is nobody's to adopt.
    pub(crate) fn is_unmarked(&self) -> bool {
        self.get(FORMAT).is_none()
    }

    fn cluster(&self) -> Option<ClusterId> {
        self.get(CLUSTER)
            .filter(|_| self.get(FORMAT) == Some("1"))?
            .parse()
            .ok()
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        let (namespace, name) = self.get(SERVICE)?.split_once('/')?;
        let service = ObjectName {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        };
        let retention = match self.get(RETAIN) {
            None => Retention::None,
            Some("policy") => Retention::Policy,
            Some(_) => Retention::Pinned,
        };
        Some(Mark {
            owner: Owner {
                cluster: self.cluster()?,
                object: service,
            },
            retention,
        })
    }

    /// `None` unless it is marked for `owner`.
    pub(crate) fn retention_for(&self, owner: &Owner) -> Option<Retention> {
        self.mark()
            .filter(|mark| mark.owner == *owner)
            .map(|mark| mark.retention)
    }

    pub(crate) fn is_shared_by(&self, cluster: &ClusterId) -> bool {
        self.get(SERVICE).is_none() && self.cluster().as_ref() == Some(cluster)
    }

    /// The cluster in which AWS's controller made it for a Service of this name.
    pub(crate) fn vendor_cluster(&self, service: &ObjectName) -> Option<&str> {
        self.get(VENDOR_CLUSTER)
            .filter(|_| self.get(VENDOR_STACK) == Some(&service.to_string()))
    }

    pub(crate) fn is_vendors(&self) -> bool {
        self.get(VENDOR_CLUSTER).is_some()
    }

    pub(crate) fn is_vendors_backend_group(&self) -> bool {
        self.get(VENDOR_RESOURCE) == Some("backend-sg")
    }

    fn lists(&self, list: &str, key: &str) -> bool {
        self.get(list)
            .is_some_and(|digests| digests.split(' ').any(|it| it == short_digest(key)))
    }

    pub(crate) fn of_user(&self) -> Pairs {
        self.0
            .clone()
            .into_iter()
            .filter(|(key, _)| self.lists(USER_TAGS, key))
            .collect()
    }

    pub(crate) fn lists_attributes(&self) -> bool {
        self.get(ATTRIBUTES).is_some()
    }

    pub(crate) fn managed(&self, all: &Attributes) -> Attributes {
        all.clone()
            .into_iter()
            .filter(|(key, _)| self.lists(ATTRIBUTES, key))
            .collect()
    }

    pub(crate) fn retired_at(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.get(RETIRED_AT)?.parse().ok()?))
    }

    pub(crate) fn listener(&self) -> Option<(u16, &str)> {
        let (port, balancer) = self.get(LISTENER)?.split_once(' ')?;
        Some((port.parse().ok()?, balancer))
    }

    /// These tags, with ours as `wanted` and `mark` say.
    pub(crate) fn with(&self, desired: &Item, mark: Option<&Mark>) -> Self {
        let mut tags = self.0.clone();
        tags.retain(|key, _| !key.starts_with(PREFIX) && !self.lists(USER_TAGS, key));
        tags.extend(desired.user_tags.clone());
        let Some(Mark { owner, retention }) = mark else {
            return Self(tags);
        };
        let digests = |pairs: &Pairs| {
            let digests: Vec<_> = pairs.keys().map(|key| short_digest(key)).collect();
            (!pairs.is_empty()).then(|| digests.join(" "))
        };
        let is_retired = desired
            .spec
            .balancer()
            .is_some_and(|balancer| balancer.is_retired);
        let since = self.retired_at().unwrap_or_else(SystemTime::now);
        let since = since
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let retain = match retention {
            Retention::None => None,
            Retention::Policy => Some("policy"),
            Retention::Pinned => Some("always"),
        };
        let ours = [
            (FORMAT, Some("1".to_owned())),
            (CLUSTER, Some(owner.cluster.to_string())),
            (
                SERVICE,
                (!matches!(desired.spec, Spec::BackendGroup)).then(|| owner.object.to_string()),
            ),
            (RETAIN, retain.map(str::to_owned)),
            (USER_TAGS, digests(&desired.user_tags)),
            (ATTRIBUTES, digests(&desired.attributes)),
            (
                RETIRED_AT,
                is_retired.then(|| since.as_secs_f64().ceil().to_string()),
            ),
            (
                LISTENER,
                desired
                    .spec
                    .group()
                    .and_then(|it| it.place.as_ref())
                    .map(|it| format!("{} {}", it.port, it.balancer)),
            ),
        ];
        tags.extend(
            ours.into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        Self(tags)
    }

    /// The tags to set and the keys to remove to arrive at `new`.
    pub(crate) fn changes_to(&self, new: &Self) -> (Pairs, Vec<String>) {
        let set = new
            .0
            .clone()
            .into_iter()
            .filter(|(key, value)| self.get(key) != Some(value));
        (
            set.collect(),
            self.0
                .keys()
                .filter(|key| new.get(key).is_none())
                .cloned()
                .collect(),
        )
    }
}

/// The description that marks a rule in the Nodes' security group.
pub(crate) fn node_rule(cluster: &ClusterId) -> String {
    format!("{FORMAT}=1 {CLUSTER}={cluster}")
}

/// What the API, or the mark, would not take.
pub(crate) fn tag_faults(tags: &Pairs) -> Vec<String> {
    if tags.len() > MOST_TAGS {
        return vec![format!(
            "{} tags are too many: use at most {MOST_TAGS}",
            tags.len()
        )];
    }
    let fits = |text: &str, longest| {
        text.chars().count() <= longest
            && text
                .chars()
                .all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
    };
    let fault = |(key, value): (&String, &String)| {
        let reserved = [PREFIX, "aws:", "elbv2.k8s.aws/", "service.k8s.aws/"];
        let pair = quoted(&format!("{key}={value}"));
        match reserved
            .into_iter()
            .find(|prefix| key.to_lowercase().starts_with(prefix))
        {
            Some(prefix) => Some(format!(
                "{pair} is reserved: use a key that does not start with {prefix}"
            )),
            None if fits(key, 128) && fits(value, 256) => None,
            None => Some(format!(
                "{pair} is not allowed: use letters, digits, spaces and _.:/=+-@, at most 128 in the key and 256 in the value"
            )),
        }
    };
    tags.iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Pairs {
        pairs
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect()
    }

    #[test]
    fn format_1_is_read_and_written() {
        let stored = Tags(pairs(&[
            ("trimtab.dev/format", "1"),
            ("trimtab.dev/cluster", "prod"),
            ("trimtab.dev/service", "shop/web"),
            ("trimtab.dev/retain", "policy"),
            ("trimtab.dev/tags", "ca8b22"),
            ("team", "edge"),
            ("billing", "theirs"),
        ]));
        let mark = stored.mark().unwrap();
        assert_eq!(
            (mark.owner.digest().to_string().as_str(), mark.retention),
            ("63bb647e76dc9d3c", Retention::Policy)
        );
        let item = Item {
            user_tags: stored.of_user(),
            ..Item::new("", Spec::SecurityGroup(Default::default()))
        };
        assert_eq!(item.user_tags, pairs(&[("team", "edge")]));
        assert_eq!(stored.with(&item, Some(&mark)), stored);
        assert_eq!(
            stored.with(&item, None).0,
            pairs(&[("team", "edge"), ("billing", "theirs")])
        );

        let mut later = stored;
        later.0.insert("trimtab.dev/format".into(), "2".into());
        assert_eq!((later.mark(), later.is_unmarked()), (None, false));
    }
}
