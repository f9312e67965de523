//! Tags, and the marks in them: stored format 1.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use trimtab_core::text::quoted;
use trimtab_core::{
    ClusterId, Digest, Mark, Marking, ObjectName, Owner, Retention, ServiceContext,
};

pub(crate) type Pairs = BTreeMap<String, String>;

const PREFIX: &str = "trimtab.dev/";
const FORMAT: &str = "trimtab.dev/format";
const CLUSTER: &str = "trimtab.dev/cluster";
/// `namespace/name`. What the cluster's Services share has none.
const SERVICE: &str = "trimtab.dev/service";
const RETAIN: &str = "trimtab.dev/retain";
/// Short digests of the keys of the tags that the Service asks for, to tell them from others'.
const USER_TAGS: &str = "trimtab.dev/tags";
/// The same for attributes.
const ATTRIBUTES: &str = "trimtab.dev/attributes";
/// The settings that stay as they are until the Service states them.
const KEPT: &str = "trimtab.dev/kept";
/// The time at which an NLB got its successor, in seconds since 1970.
const RETIRED_AT: &str = "trimtab.dev/retired-at";
/// The listener that a target group is for, as `<port> <NLB>`.
const LISTENER: &str = "trimtab.dev/listener";

pub(crate) const VENDOR_CLUSTER: &str = "elbv2.k8s.aws/cluster";
pub(crate) const VENDOR_STACK: &str = "service.k8s.aws/stack";
/// Says which of a Service's resources this is, and for a target group `namespace/name:port`.
///
/// trimtab's groups for a share have it too, so that they can be told apart without their marks.
pub(crate) const VENDOR_PART: &str = "service.k8s.aws/resource";
const VENDOR_RESOURCE: &str = "elbv2.k8s.aws/resource";
const LEGACY_SERVICE: &str = "kubernetes.io/service-name";
const KUBERNETES_CLUSTER: &str = "kubernetes.io/cluster/";

const RESERVED_PREFIXES: [&str; 4] = [PREFIX, "aws:", "elbv2.k8s.aws/", "service.k8s.aws/"];
/// The rest of a resource's 50 tags are left for marks and for others.
const MOST_TAGS: usize = 36;
const LONGEST_KEY: usize = 128;
const LONGEST_VALUE: usize = 256;

/// All tags of a resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags(pub(crate) Pairs);

/// Whom a resource's tags name.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Claimant {
    Marked(Digest),
    /// The object that AWS's controller made it for, as `namespace/name`.
    Vendors(String),
}

impl Claimant {
    /// The ways in which tags can name the Service.
    pub(crate) fn all_for(context: &ServiceContext) -> [Self; 2] {
        [
            Self::Marked(context.owner.digest()),
            Self::Vendors(context.owner.object.to_string()),
        ]
    }
}

/// What trimtab stores in a resource's tags beside its mark.
pub(crate) struct Bookkeeping<'a> {
    pub(crate) user_tags: &'a Pairs,
    pub(crate) attributes: &'a Pairs,
    pub(crate) kept: &'a BTreeSet<String>,
    /// The resource is for all Services of the cluster.
    pub(crate) is_shared: bool,
    pub(crate) is_retired: bool,
    /// The port and NLB that a target group is for.
    pub(crate) listener: Option<String>,
    /// The Service and port whose targets a group holds, if it takes a share of that listener.
    pub(crate) backend: Option<(&'a ObjectName, u16)>,
}

/// The difference between two sets of tags.
pub(crate) struct TagChanges {
    pub(crate) set: Pairs,
    pub(crate) remove: Vec<String>,
}

impl Tags {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn marking(&self) -> Marking {
        match self.get(FORMAT) {
            None => Marking::Unmarked,
            Some("1") => self.format_1().unwrap_or(Marking::Unreadable),
            Some(_) => Marking::Unreadable,
        }
    }

    /// Those whose resource this may be, for an index. It is no judgement.
    pub(crate) fn claimants(&self) -> Vec<Claimant> {
        let marked = self.marking().digest().map(Claimant::Marked);
        let stack = self.get(VENDOR_STACK).map(str::to_owned);
        Vec::from_iter(marked.into_iter().chain(stack.map(Claimant::Vendors)))
    }

    fn format_1(&self) -> Option<Marking> {
        let cluster = self.get(CLUSTER)?.parse().ok()?;
        let Some(service) = self.get(SERVICE) else {
            return Some(Marking::Shared(cluster));
        };
        let (namespace, name) = service.split_once('/')?;
        let retention = match self.get(RETAIN) {
            None => Retention::None,
            Some("policy") => Retention::Policy,
            Some(_) => Retention::Pinned,
        };
        let owner = Owner::from_stored(cluster, ObjectName::new(namespace, name));
        Some(Mark { owner, retention }.into())
    }

    /// The cluster in which AWS's controller made the resource for a Service of this name.
    pub(crate) fn vendor_cluster(&self, service: &ObjectName) -> Option<&str> {
        if self.get(VENDOR_STACK)? != service.to_string() {
            return None;
        }
        self.get(VENDOR_CLUSTER)
    }

    /// Whether AWS's controller made the resource for an object outside this namespace.
    pub(crate) fn is_vendors_outside(&self, namespace: &str) -> bool {
        let object = self
            .get(VENDOR_STACK)
            .and_then(|stack| stack.split_once('/'));
        object.is_some_and(|(other, _)| other != namespace)
    }

    pub(crate) fn is_vendors(&self) -> bool {
        self.get(VENDOR_CLUSTER).is_some()
    }

    /// Whether AWS's legacy cloud provider made the resource for a Service.
    pub(crate) fn is_legacy_providers(&self) -> bool {
        self.get(LEGACY_SERVICE).is_some()
    }

    pub(crate) fn is_vendors_backend_group(&self) -> bool {
        self.get(VENDOR_RESOURCE) == Some("backend-sg")
    }

    /// The names of the Kubernetes clusters that a subnet or security group is tagged for.
    pub(crate) fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.0
            .keys()
            .filter_map(|key| key.strip_prefix(KUBERNETES_CLUSTER))
    }

    fn lists(&self, list: &str, key: &str) -> bool {
        let digest = short_digest(key);
        self.words(list).any(|listed| listed == digest)
    }

    fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).unwrap_or_default().split_whitespace()
    }

    /// The tags that trimtab has set because it was asked to.
    pub(crate) fn user_tags(&self) -> Pairs {
        let mut tags = self.0.clone();
        tags.retain(|key, _| self.lists(USER_TAGS, key));
        tags
    }

    pub(crate) fn lists_attributes(&self) -> bool {
        self.get(ATTRIBUTES).is_some()
    }

    /// Those of a resource's attributes that trimtab has set.
    pub(crate) fn managed_attributes(&self, mut all: Pairs) -> Pairs {
        all.retain(|key, _| self.lists(ATTRIBUTES, key));
        all
    }

    pub(crate) fn kept(&self) -> BTreeSet<String> {
        self.words(KEPT).map(str::to_owned).collect()
    }

    pub(crate) fn retired_at(&self) -> Option<SystemTime> {
        let seconds = self.get(RETIRED_AT)?.parse().ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }

    /// The port and the key of the NLB that a target group is for.
    pub(crate) fn listener(&self) -> Option<(u16, &str)> {
        let (port, nlb) = self.get(LISTENER)?.split_once(' ')?;
        Some((port.parse().ok()?, nlb))
    }

    /// The Service and port whose targets a group holds.
    pub(crate) fn backend(&self) -> Option<(ObjectName, u16)> {
        let (service, port) = self.get(VENDOR_PART)?.split_once(':')?;
        let (namespace, name) = service.split_once('/')?;
        Some((ObjectName::new(namespace, name), port.parse().ok()?))
    }

    /// These tags, with trimtab's replaced. Without a mark, only the user's tags are left of those.
    pub(crate) fn rewritten(&self, state: &Bookkeeping, mark: Option<&Mark>) -> Self {
        let mut tags = self.0.clone();
        tags.retain(|key, _| !key.starts_with(PREFIX) && !self.lists(USER_TAGS, key));
        tags.extend(state.user_tags.clone());
        if let Some((service, port)) = state.backend {
            tags.insert(VENDOR_PART.to_owned(), format!("{service}:{port}"));
        }
        let Some(Mark { owner, retention }) = mark else {
            return Self(tags);
        };

        let mut set = |key: &str, value: &str| {
            if !value.is_empty() {
                tags.insert(key.to_owned(), value.to_owned());
            }
        };
        set(FORMAT, "1");
        set(CLUSTER, &owner.cluster.to_string());
        if !state.is_shared {
            set(SERVICE, &owner.stored_name().to_string());
        }
        match retention {
            Retention::None => {}
            Retention::Policy => set(RETAIN, "policy"),
            Retention::Pinned => set(RETAIN, "always"),
        }
        set(USER_TAGS, &digests_of_keys(state.user_tags));
        set(ATTRIBUTES, &digests_of_keys(state.attributes));
        set(KEPT, &Vec::from_iter(state.kept.clone()).join(" "));
        set(LISTENER, state.listener.as_deref().unwrap_or_default());
        if state.is_retired {
            let since = self.retired_at().unwrap_or_else(SystemTime::now);
            let since = since.duration_since(SystemTime::UNIX_EPOCH);
            let seconds = since.unwrap_or_default().as_secs_f64().ceil();
            set(RETIRED_AT, &seconds.to_string());
        }
        Self(tags)
    }

    pub(crate) fn changes_to(&self, new: &Self) -> TagChanges {
        let mut set = new.0.clone();
        set.retain(|key, value| self.get(key) != Some(value));
        let gone = self.0.keys().filter(|key| new.get(key).is_none());
        TagChanges {
            set,
            remove: gone.cloned().collect(),
        }
    }
}

fn short_digest(key: &str) -> String {
    Digest::of(key).to_string().chars().take(6).collect()
}

fn digests_of_keys(pairs: &Pairs) -> String {
    let digests: Vec<_> = pairs.keys().map(|key| short_digest(key)).collect();
    digests.join(" ")
}

/// The description that marks a rule in the Nodes' security group.
pub(crate) fn node_rule_description(cluster: &ClusterId) -> String {
    format!("{FORMAT}=1 {CLUSTER}={cluster}")
}

/// The description that marks a guest's rule in the security group of another Service's NLB.
pub(crate) fn guest_rule_description(owner: &Owner) -> String {
    let cluster_part = node_rule_description(&owner.cluster);
    format!("{cluster_part} {SERVICE}={}", owner.stored_name())
}

/// The mark in a rule's description, which holds the same pairs as tags would.
pub(crate) fn rule_marking(description: &str) -> Marking {
    let pairs = description
        .split(' ')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    Tags(pairs.collect()).marking()
}

/// Reads `key=value,…`. As for AWS's legacy cloud provider, a key alone has an empty value.
pub(crate) fn parse_pairs(list: &str) -> Option<Pairs> {
    let mut completed = String::new();
    for pair in list.split([',', '\n']) {
        let is_bare = !pair.contains('=') && !pair.trim().is_empty();
        if is_bare && pair.trim().contains([' ', ':']) {
            return None;
        }
        completed += pair;
        completed += if is_bare { "=," } else { "," };
    }
    trimtab_core::annotation::pairs(&completed)
}

/// Describes each tag that the API, or the mark, would not take.
pub(crate) fn faults(tags: &Pairs) -> Vec<String> {
    if tags.len() > MOST_TAGS {
        let count = tags.len();
        return vec![format!(
            "{count} tags are too many: use at most {MOST_TAGS}"
        )];
    }
    let faults = tags.iter().filter_map(|(key, value)| fault(key, value));
    faults.collect()
}

fn fault(key: &str, value: &str) -> Option<String> {
    let pair = quoted(&format!("{key}={value}"));
    let lower_key = key.to_lowercase();
    for prefix in RESERVED_PREFIXES {
        if lower_key.starts_with(prefix) {
            return Some(format!(
                "{pair} is reserved: use a key that does not start with {prefix}"
            ));
        }
    }
    let is_allowed = |c: char| c.is_alphanumeric() || " _.:/=+-@".contains(c);
    let fits =
        |text: &str, longest| text.chars().count() <= longest && text.chars().all(is_allowed);
    if fits(key, LONGEST_KEY) && fits(value, LONGEST_VALUE) {
        return None;
    }
    Some(format!(
        "{pair} is not allowed: use letters, digits, spaces and _.:/=+-@, at most {LONGEST_KEY} \
         in the key and {LONGEST_VALUE} in the value"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark() -> Mark {
        Mark {
            owner: Owner::from_stored("prod".parse().unwrap(), ObjectName::new("shop", "web")),
            retention: Retention::Policy,
        }
    }

    #[test]
    fn format_1_is_read_and_written() {
        let stored = "trimtab.dev/format=1, trimtab.dev/cluster=prod, \
                      trimtab.dev/service=shop/web, trimtab.dev/retain=policy, \
                      trimtab.dev/tags=ca8b22, team=edge, billing=theirs";
        let stored = Tags(parse_pairs(stored).unwrap());
        assert_eq!(stored.marking(), mark().into());
        assert_eq!(mark().owner.digest().to_string(), "63bb647e76dc9d3c");

        let state = Bookkeeping {
            user_tags: &stored.user_tags(),
            attributes: &Pairs::new(),
            kept: &BTreeSet::new(),
            is_shared: false,
            is_retired: false,
            listener: None,
            backend: None,
        };
        assert_eq!(*state.user_tags, parse_pairs("team=edge").unwrap());
        assert_eq!(stored.rewritten(&state, Some(&mark())), stored);
        let released = parse_pairs("team=edge, billing=theirs").unwrap();
        assert_eq!(stored.rewritten(&state, None).0, released);
    }

    #[test]
    fn a_later_format_is_a_mark_that_cannot_be_read() {
        let later = "trimtab.dev/format=2, trimtab.dev/cluster=prod";
        let later = Tags(parse_pairs(later).unwrap());
        assert_eq!(later.marking(), Marking::Unreadable);
    }

    #[test]
    fn a_rule_is_marked_by_its_description() {
        let owner = mark().owner;
        let of_guest = rule_marking(&guest_rule_description(&owner));
        assert_eq!(of_guest.owner(), Some(&owner));
        let of_nodes = rule_marking("trimtab.dev/format=1 trimtab.dev/cluster=prod");
        assert_eq!(of_nodes, Marking::Shared(owner.cluster));
        assert_eq!(rule_marking("ssh from the office"), Marking::Unmarked);
    }

    #[test]
    fn a_key_needs_no_value() {
        assert_eq!(parse_pairs("a=1,b=,c"), parse_pairs("a=1,b=,c="));
        assert_eq!(parse_pairs("a=1,b=,c").unwrap().len(), 3);
        assert_eq!(parse_pairs("team: edge"), None);
    }
}
