//! The parts of EC2's replies that are read.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};
use trimtab_core::{Candidate, Lendable, Marking};

use crate::rule::{Rule, Source};
use crate::tags::{self, Tags};

/// EC2 wraps each member of a list in `<item>`.
fn items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct List<T> {
        #[serde(default = "Vec::new")]
        item: Vec<T>,
    }
    let mut items = List::deserialize(from)?.item;
    // Each Node's instance has several of these lists, mostly of one item.
    items.shrink_to_fit();
    Ok(items)
}

fn tag_set<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    #[derive(Deserialize)]
    struct Tag {
        key: String,
        #[serde(default)]
        value: String,
    }
    let tags: Vec<Tag> = items(from)?;
    Ok(Tags(
        tags.into_iter().map(|tag| (tag.key, tag.value)).collect(),
    ))
}

/// A page of any list. A reply without the list is an error, and not an empty one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: Deserialize<'de>")]
pub(super) struct ListReply<T> {
    #[serde(deserialize_with = "items", rename = "securityGroupInfo")]
    #[serde(alias = "subnetSet", alias = "routeTableSet", alias = "addressesSet")]
    #[serde(
        alias = "reservationSet",
        alias = "networkInterfaceSet",
        alias = "prefixListSet",
        alias = "vpcSet"
    )]
    pub(super) items: Vec<T>,
    pub(super) next_token: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct SecurityGroup {
    pub(crate) group_id: String,
    pub(crate) group_name: String,
    pub(crate) vpc_id: String,
    #[serde(deserialize_with = "items")]
    ip_permissions: Vec<Permission>,
    #[serde(rename = "tagSet", deserialize_with = "tag_set")]
    pub(crate) tags: Tags,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Permission {
    ip_protocol: String,
    from_port: Option<i32>,
    to_port: Option<i32>,
    #[serde(deserialize_with = "items")]
    groups: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    ip_ranges: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    ipv6_ranges: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    prefix_list_ids: Vec<Peer>,
}

/// A group, a range or a prefix list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Peer {
    #[serde(
        rename = "groupId",
        alias = "cidrIp",
        alias = "cidrIpv6",
        alias = "prefixListId"
    )]
    id: String,
    description: String,
}

impl SecurityGroup {
    /// Each inbound rule, with the mark in its description.
    pub(crate) fn rules(&self) -> Vec<(Rule, Marking)> {
        let mut rules = Vec::new();
        for permission in &self.ip_permissions {
            let ports = permission.from_port.zip(permission.to_port);
            let mut add = |peer: &Peer, source| {
                let rule = Rule::new(&permission.ip_protocol, ports, source);
                rules.push((rule, tags::rule_marking(&peer.description)));
            };
            for peer in permission.ip_ranges.iter().chain(&permission.ipv6_ranges) {
                if let Ok(range) = peer.id.parse() {
                    add(peer, Source::Range(range));
                }
            }
            for peer in &permission.groups {
                add(peer, Source::Group(peer.id.clone()));
            }
            for peer in &permission.prefix_list_ids {
                add(peer, Source::PrefixList(peer.id.clone()));
            }
        }
        rules
    }
}

impl Candidate for SecurityGroup {
    fn id(&self) -> &str {
        &self.group_id
    }

    fn name(&self) -> &str {
        self.tags.get("Name").unwrap_or(&self.group_name)
    }
}

impl Lendable for SecurityGroup {
    fn marking(&self) -> Marking {
        self.tags.marking()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Subnet {
    pub(crate) subnet_id: String,
    pub(crate) vpc_id: String,
    pub(crate) availability_zone: String,
    pub(crate) available_ip_address_count: u32,
    pub(crate) outpost_arn: String,
    cidr_block: String,
    #[serde(deserialize_with = "items")]
    ipv6_cidr_block_association_set: Vec<Block>,
    #[serde(rename = "tagSet", deserialize_with = "tag_set")]
    pub(crate) tags: Tags,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Block {
    #[serde(alias = "ipv6CidrBlock")]
    cidr_block: String,
    #[serde(alias = "ipv6CidrBlockState")]
    cidr_block_state: BlockState,
}

impl Block {
    /// EC2 goes on listing a block after it has been disassociated.
    fn range(&self) -> Option<IpNet> {
        let range = self.cidr_block.parse().ok();
        range.filter(|_| self.cidr_block_state.state == "associated")
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct BlockState {
    state: String,
}

impl Subnet {
    pub(crate) fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let ipv6 = self.ipv6_cidr_block_association_set.iter();
        ipv6.filter_map(Block::range)
            .chain(self.cidr_block.parse().ok())
    }

    pub(crate) fn has_ipv6(&self) -> bool {
        self.ranges().any(|range| range.addr().is_ipv6())
    }

    pub(crate) fn contains(&self, ip: IpAddr) -> bool {
        self.ranges().any(|range| range.contains(&ip))
    }
}

impl Candidate for Subnet {
    fn id(&self) -> &str {
        &self.subnet_id
    }

    fn name(&self) -> &str {
        self.tags.get("Name").unwrap_or(&self.subnet_id)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Vpc {
    pub(crate) vpc_id: String,
    #[serde(deserialize_with = "items")]
    cidr_block_association_set: Vec<Block>,
    #[serde(deserialize_with = "items")]
    ipv6_cidr_block_association_set: Vec<Block>,
}

impl Vpc {
    pub(crate) fn ranges(&self) -> impl Iterator<Item = IpNet> {
        self.cidr_block_association_set
            .iter()
            .chain(&self.ipv6_cidr_block_association_set)
            .filter_map(Block::range)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RouteTable {
    pub(crate) vpc_id: String,
    #[serde(deserialize_with = "items")]
    association_set: Vec<Association>,
    #[serde(deserialize_with = "items")]
    route_set: Vec<Route>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Association {
    main: bool,
    subnet_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Route {
    gateway_id: String,
}

impl RouteTable {
    pub(crate) fn is_main(&self) -> bool {
        self.association_set
            .iter()
            .any(|association| association.main)
    }

    pub(crate) fn is_associated_with(&self, subnet: &Subnet) -> bool {
        let mut associations = self.association_set.iter();
        associations.any(|association| association.subnet_id == subnet.subnet_id)
    }

    pub(crate) fn has_internet_gateway(&self) -> bool {
        self.route_set
            .iter()
            .any(|route| route.gateway_id.starts_with("igw-"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ElasticIp {
    allocation_id: String,
    pub(crate) association_id: String,
    pub(crate) public_ip: String,
    #[serde(rename = "tagSet", deserialize_with = "tag_set")]
    tags: Tags,
}

impl Candidate for ElasticIp {
    fn id(&self) -> &str {
        &self.allocation_id
    }

    fn name(&self) -> &str {
        self.tags.get("Name").unwrap_or(&self.public_ip)
    }

    fn ip(&self) -> Option<IpAddr> {
        self.public_ip.parse().ok()
    }
}

impl Lendable for ElasticIp {
    fn marking(&self) -> Marking {
        self.tags.marking()
    }
}

#[derive(Deserialize)]
pub(super) struct Reservation {
    #[serde(rename = "instancesSet", deserialize_with = "items")]
    pub(super) instances: Vec<Instance>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Instance {
    #[serde(rename = "instanceId")]
    pub(crate) id: String,
    pub(crate) vpc_id: String,
    instance_state: InstanceState,
    placement: InstancePlacement,
    #[serde(rename = "networkInterfaceSet", deserialize_with = "items")]
    pub(crate) interfaces: Vec<Interface>,
}

#[derive(Debug, Default, Deserialize)]
struct InstanceState {
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct InstancePlacement {
    availability_zone: String,
}

impl Instance {
    pub(crate) fn is_running(&self) -> bool {
        self.instance_state.name == "running"
    }

    pub(crate) fn zone(&self) -> &str {
        &self.placement.availability_zone
    }

    /// An IPv6 target group takes only instances that have one.
    pub(crate) fn has_primary_ipv6(&self) -> bool {
        let mut addresses = self
            .interfaces
            .iter()
            .flat_map(|interface| &interface.ipv6_addresses);
        addresses.any(|address| address.is_primary_ipv6)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Interface {
    #[serde(rename = "groupSet", deserialize_with = "items")]
    groups: Vec<Peer>,
    #[serde(rename = "privateIpAddressesSet", deserialize_with = "items")]
    ipv4_addresses: Vec<InterfaceAddress>,
    #[serde(rename = "ipv6AddressesSet", deserialize_with = "items")]
    ipv6_addresses: Vec<InterfaceAddress>,
    #[serde(rename = "ipv4PrefixSet", deserialize_with = "items")]
    ipv4_prefixes: Vec<InterfaceAddress>,
    #[serde(rename = "ipv6PrefixSet", deserialize_with = "items")]
    ipv6_prefixes: Vec<InterfaceAddress>,
}

/// An address or a delegated prefix.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct InterfaceAddress {
    #[serde(rename = "privateIpAddress", alias = "ipv6Address")]
    #[serde(alias = "ipv4Prefix", alias = "ipv6Prefix")]
    text: String,
    is_primary_ipv6: bool,
}

impl Interface {
    pub(crate) fn group_ids(&self) -> BTreeSet<&str> {
        self.groups.iter().map(|group| group.id.as_str()).collect()
    }

    /// Its addresses and delegated prefixes.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let addresses = self.ipv4_addresses.iter().chain(&self.ipv6_addresses);
        let addresses = addresses.filter_map(|address| address.text.parse::<IpAddr>().ok());
        let prefixes = self.ipv4_prefixes.iter().chain(&self.ipv6_prefixes);
        let prefixes = prefixes.filter_map(|prefix| prefix.text.parse().ok());
        addresses.map(IpNet::from).chain(prefixes)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PrefixList {
    pub(super) prefix_list_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewGroup {
    pub(super) group_id: String,
}
