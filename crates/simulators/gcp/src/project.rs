//! The state of one project, and ways to set it by hand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::operations::Pending;

pub const PROJECT: &str = "made-up";
pub const PROJECT_NUMBER: &str = "123456789012";
pub const REGION: &str = "europe-west4";
/// Every instance has it, and its name starts with it.
pub const NODE_TAG: &str = "node";

/// Instances take turns over three zones.
pub fn zone(number: u16) -> String {
    format!("{REGION}-{}", ["c", "a", "b"][usize::from(number % 3)])
}

pub fn instance_name(number: u16) -> String {
    format!("{NODE_TAG}-{number}")
}

pub fn provider_id(number: u16) -> String {
    format!("gce://{PROJECT}/{}/{}", zone(number), instance_name(number))
}

/// The path of something regional, such as `addresses/front`.
pub fn in_region(rest: &str) -> String {
    format!("projects/{PROJECT}/regions/{REGION}/{rest}")
}

/// The form in which the API reads a path back.
pub fn link(path: &str) -> String {
    format!("https://www.googleapis.com/compute/v1/{path}")
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn path_of(url: &Value) -> &str {
    text(url)
        .find("projects/")
        .map_or("", |start| &text(url)[start..])
}

pub(crate) fn kind_of(path: &str) -> &str {
    path.rsplit('/').nth(1).unwrap_or_default()
}

pub struct Project {
    /// By path, from `projects/` on, each as the API shows it.
    pub resources: BTreeMap<String, Value>,
    /// By group and `instance`, or `instance IP port`. A detached endpoint stays listed until it has drained.
    pub endpoints: BTreeMap<String, BTreeMap<String, Option<Instant>>>,
    pub operation_time: Duration,
    pub draining_time: Duration,
    pub page_size: usize,
    /// Refusals arrive inside a finished operation, not as the reply.
    pub refuses_late: bool,
    /// The most resources of a kind.
    pub quotas: BTreeMap<&'static str, usize>,
    /// Writes are refused in other projects than [`PROJECT`].
    pub host_is_read_only: bool,
    pub instances_pass: bool,
    /// Client TLS policies by name.
    pub policies: BTreeMap<String, Value>,
    /// The operations that the credentials may call; `None` for all.
    pub role: Option<&'static [&'static str]>,
    pub(crate) operations: BTreeMap<String, Value>,
    /// Their paths, by the ID of the request that began them.
    pub(crate) requests: BTreeMap<String, String>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) counter: u32,
}

impl Project {
    /// A network with the subnets `nodes` (external IPv6), `inner` (internal IPv6) and `plain`, and nine instances.
    pub(crate) fn new() -> Self {
        let mut project = Self {
            resources: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            operation_time: Duration::from_millis(40),
            draining_time: Duration::from_secs(30),
            page_size: 4,
            refuses_late: true,
            quotas: BTreeMap::new(),
            host_is_read_only: false,
            instances_pass: true,
            policies: BTreeMap::new(),
            role: None,
            operations: BTreeMap::new(),
            requests: BTreeMap::new(),
            pending: Vec::new(),
            counter: 0,
        };
        project.add_network(PROJECT);
        project
    }

    /// Adds the network `vpc` in a project, and moves the instances into it.
    pub fn add_network(&mut self, host: &str) {
        let (network, mut subnets) = (format!("projects/{host}/global/networks/vpc"), Vec::new());
        for (number, (name, ipv6)) in [
            ("nodes", Some("EXTERNAL")),
            ("inner", Some("INTERNAL")),
            ("plain", None),
        ]
        .into_iter()
        .enumerate()
        {
            let mut subnet =
                json!({"network": link(&network), "ipCidrRange": format!("10.{number}.0.0/16")});
            if let Some(access) = ipv6 {
                subnet["ipv6AccessType"] = json!(access);
            }
            let path = format!("projects/{host}/regions/{REGION}/subnetworks/{name}");
            self.put(&path, subnet);
            subnets.push(link(&path));
        }
        self.put(&network, json!({"subnetworks": subnets}));
        (1..=9).for_each(|number| self.add_instance(number, &subnets[0]));
    }

    /// `subnet` is a link.
    pub fn add_instance(&mut self, number: u16, subnet: &str) {
        let path = format!(
            "projects/{PROJECT}/zones/{}/instances/{}",
            zone(number),
            instance_name(number)
        );
        let tags = json!({"items": ["no", NODE_TAG, "unrelated-and-longer"]});
        self.put(
            &path,
            json!({"tags": tags, "networkInterfaces": [{"subnetwork": subnet}]}),
        );
    }

    /// Stores a resource as it is, with the fields that the server gives every one.
    pub fn put(&mut self, path: &str, mut resource: Value) {
        resource["id"] = json!((9_007_199_254_740_993 + u64::from(self.next())).to_string());
        resource["name"] = json!(path.rsplit('/').next());
        resource["selfLink"] = json!(link(path));
        self.resources.insert(path.to_owned(), resource);
        self.touch(path);
    }

    /// Gives a resource new fingerprints, as any change does.
    pub fn touch(&mut self, path: &str) {
        let print = json!(format!("{:011}=", self.next()));
        let fields: &[&str] = match kind_of(path) {
            "forwardingRules" => &["fingerprint", "labelFingerprint"],
            "backendServices" => &["fingerprint"],
            "addresses" => &["labelFingerprint"],
            _ => &[],
        };
        if let Some(resource) = self.resources.get_mut(path) {
            fields
                .iter()
                .for_each(|field| resource[field] = print.clone());
        }
    }

    /// The resources of one kind, such as `firewalls`.
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.of_kind(kind).cloned().collect()
    }

    pub(crate) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.paths(kind).filter_map(|path| self.resources.get(path))
    }

    /// Sorted. It leaps over other collections, so that a call stays cheap in a large project.
    pub(crate) fn paths(&self, kind: &str) -> impl Iterator<Item = &String> {
        let first_from = |start: String| {
            self.resources
                .range(start..)
                .next()
                .map(|(path, _)| path.rsplit_once('/').unwrap_or_default().0)
        };
        // `0` is the character after `/`.
        let collections = std::iter::successors(first_from(String::new()), move |last| {
            first_from(format!("{last}0"))
        });
        let ours = collections.filter(move |it| it.rsplit('/').next() == Some(kind));
        ours.flat_map(|it| {
            self.resources
                .range(format!("{it}/")..format!("{it}0"))
                .map(|(path, _)| path)
        })
    }

    /// What refers to a resource, and so keeps it from being deleted.
    pub(crate) fn users(&self, path: &str) -> Vec<&Value> {
        let ip = self
            .resources
            .get(path)
            .map_or("", |resource| text(&resource["address"]));
        let uses = |other: &&Value| {
            let groups = list(&other["backends"])
                .iter()
                .map(|backend| &backend["group"]);
            let mut links = list(&other["healthChecks"])
                .iter()
                .chain(groups)
                .chain([&other["backendService"]]);
            links.any(|url| path_of(url) == path)
                || (!ip.is_empty() && text(&other["IPAddress"]).split('/').next() == Some(ip))
        };
        self.of_kind("backendServices")
            .chain(self.of_kind("forwardingRules"))
            .filter(uses)
            .collect()
    }

    pub(crate) fn next(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }
}
