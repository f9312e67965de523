//! Who may connect, and which security groups see to that.

use std::collections::BTreeSet;

use ipnet::IpNet;
use trimtab_core::annotation::common;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{RANGES_FIELD, Reader, Reference, Request, Sources};

use super::lists::{parse_list, references};
use crate::annotations::*;
use crate::rule::Source;

#[derive(Debug)]
pub(crate) struct SecurityConfig {
    /// The user's groups that take the place of the Service's own.
    pub(crate) groups: Vec<Reference>,
    pub(crate) extra_groups: Vec<Reference>,
    pub(crate) prefix_lists: Vec<String>,
    pub(crate) admits_path_mtu_discovery: bool,
    pub(crate) filters_private_link: Option<bool>,
    /// The NLB is to have no security group.
    pub(crate) is_disabled: bool,
    pub(crate) manages_node_rules: bool,
    ranges: Sources,
    /// They can leave a family closed that the NLB has, and the Service lacks.
    stated_ranges: Vec<IpNet>,
}

impl SecurityConfig {
    pub(super) fn parse(request: &Request, reader: &mut Reader) -> Self {
        let is_on = |word: &str| Some(word == "on");
        let groups = references(&SECURITY_GROUPS, reader);
        let config = Self {
            extra_groups: references(&EXTRA_SECURITY_GROUPS, reader),
            prefix_lists: parse_list(&PREFIX_LISTS, reader, prefix_list),
            admits_path_mtu_discovery: reader.parse(&PATH_MTU_DISCOVERY, is_on).unwrap_or(false),
            filters_private_link: reader.parse(&PRIVATE_LINK_RULES, is_on),
            is_disabled: boolean(&NO_SECURITY_GROUPS, reader).unwrap_or(false),
            manages_node_rules: boolean(&MANAGE_NODE_RULES, reader).unwrap_or(groups.is_empty()),
            ranges: request.sources.clone(),
            stated_ranges: request.stated_ranges.clone(),
            groups,
        };
        if !config.groups.is_empty() {
            let why = format!(
                "the groups in {} decide who may connect",
                SECURITY_GROUPS.key
            );
            config.refuse_limits(&why, reader);
            if config.admits_path_mtu_discovery {
                reader.not_honoured(PATH_MTU_DISCOVERY.key, &why);
            }
        }
        config
    }

    pub(crate) fn limits_clients(&self) -> bool {
        self.ranges != Sources::Everyone || !self.prefix_lists.is_empty()
    }

    /// Whether the Service says who may connect, even if that is everyone.
    pub(crate) fn states_clients(&self) -> bool {
        !self.stated_ranges.is_empty() || !self.prefix_lists.is_empty()
    }

    /// Rejects ranges that would admit nobody.
    pub(crate) fn check_sources(&self, is_dual_stack: bool, reader: &mut Reader) {
        if self.sources(is_dual_stack).is_empty() {
            reader.reject(format!(
                "{RANGES_FIELD}: {} admits no client of an IPv4 NLB: add an IPv4 range, or use \
                 a dual-stack NLB",
                quoted(&listed(&self.stated_ranges))
            ));
        }
    }

    /// Blocks each limit on the clients that the user has not waived, since it cannot be enforced.
    pub(crate) fn refuse_limits(&self, why: &str, reader: &mut Reader) {
        // The field and the annotation ask for the same, so ignoring either name ignores both.
        if self.ranges != Sources::Everyone && !reader.is_ignored(common::SOURCE_RANGES.key) {
            let why = format!("{why}, so clients outside the ranges could connect");
            reader.cannot_do_without(RANGES_FIELD, &why);
        }
        if !self.prefix_lists.is_empty() {
            let why = format!("{why}, so clients outside the lists could connect");
            reader.cannot_do_without(PREFIX_LISTS.key, &why);
        }
    }

    /// The clients to admit. Where they are stated, a family with no range stays closed.
    pub(crate) fn sources(&self, is_dual_stack: bool) -> BTreeSet<Source> {
        let mut ranges = if self.states_clients() {
            self.stated_ranges.clone()
        } else {
            vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())]
        };
        ranges.retain(|range| is_dual_stack || range.addr().is_ipv4());
        let lists = self.prefix_lists.iter().cloned().map(Source::PrefixList);
        ranges.into_iter().map(Source::Range).chain(lists).collect()
    }
}

fn prefix_list(word: &str) -> Option<String> {
    let id = word.to_ascii_lowercase();
    let digits = id.strip_prefix("pl-")?;
    let is_valid = !digits.is_empty() && digits.chars().all(|c| c.is_ascii_alphanumeric());
    is_valid.then_some(id)
}
