//! Rules in security groups that are not the Service's own.

use trimtab_core::Key;

use crate::rule::{Rule, Rules, Source};

pub(super) fn backend_group_key() -> Key {
    Key::new("backend security group")
}

/// Lets the backend group into a security group of the Nodes or pods.
///
/// An NLB reaches only the ports of its targets and checks, so the rule need not name them. A group
/// holds 60 rules, and this way all Services together take one.
#[derive(Clone, Debug)]
pub(crate) struct NodeRule {
    pub(crate) group: String,
    /// The ID of the backend group, once that exists.
    pub(crate) source: Option<String>,
}

impl NodeRule {
    pub(crate) fn rule(&self) -> Rule {
        Rule::for_all_traffic(Source::Group(self.source.clone().unwrap_or_default()))
    }
}

/// Admits a Service's clients to its ports on an NLB that trimtab made for another Service.
#[derive(Clone, Debug)]
pub(crate) struct GuestRules {
    /// The ID of that other Service's security group.
    pub(crate) group: String,
    pub(crate) rules: Rules,
}
