//! The parts of EC2's replies that are read.

use serde::{Deserialize, Deserializer};
use trimtab_core::Candidate;

use crate::marks::Tags;

/// EC2 wraps each member of a list in `<item>`.
pub(super) fn items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct List<T> {
        #[serde(default = "Vec::new")]
        item: Vec<T>,
    }
    List::deserialize(from).map(|list| list.item)
}

fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    #[derive(Deserialize)]
    struct Tag {
        key: String,
        #[serde(default)]
        value: String,
    }
    Ok(Tags(
        items(from)?
            .into_iter()
            .map(|Tag { key, value }| (key, value))
            .collect(),
    ))
}

/// A page of any list. A reply without the list is an error, not an empty one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: Deserialize<'de>")]
pub(super) struct Page<T> {
    #[serde(
        deserialize_with = "items",
        rename = "securityGroupInfo",
        alias = "subnetSet",
        alias = "routeTableSet",
        alias = "addressesSet",
        alias = "reservationSet"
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
    pub(crate) ip_permissions: Vec<Permission>,
    #[serde(deserialize_with = "tags")]
    pub(crate) tag_set: Tags,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Permission {
    pub(crate) ip_protocol: String,
    pub(crate) from_port: Option<i32>,
    pub(crate) to_port: Option<i32>,
    #[serde(deserialize_with = "items")]
    pub(crate) groups: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    pub(crate) ip_ranges: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    pub(crate) ipv6_ranges: Vec<Peer>,
    #[serde(deserialize_with = "items")]
    pub(crate) prefix_list_ids: Vec<Peer>,
}

/// A group, a range or a prefix list.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Peer {
    #[serde(
        rename = "groupId",
        alias = "cidrIp",
        alias = "cidrIpv6",
        alias = "prefixListId"
    )]
    pub(crate) id: String,
    pub(crate) description: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Subnet {
    pub(crate) subnet_id: String,
    pub(crate) vpc_id: String,
    pub(crate) availability_zone: String,
    pub(crate) available_ip_address_count: u32,
    pub(crate) outpost_arn: String,
    #[serde(deserialize_with = "items")]
    pub(crate) ipv6_cidr_block_association_set: Vec<serde::de::IgnoredAny>,
    #[serde(deserialize_with = "tags")]
    pub(crate) tag_set: Tags,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RouteTable {
    pub(crate) vpc_id: String,
    #[serde(deserialize_with = "items")]
    pub(crate) association_set: Vec<Association>,
    #[serde(deserialize_with = "items")]
    pub(crate) route_set: Vec<Route>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Association {
    pub(crate) main: bool,
    pub(crate) subnet_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Route {
    pub(crate) gateway_id: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ElasticIp {
    pub(crate) allocation_id: String,
    pub(crate) association_id: String,
    pub(crate) public_ip: String,
    #[serde(deserialize_with = "tags")]
    pub(crate) tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reservation {
    #[serde(deserialize_with = "items")]
    pub(super) instances_set: Vec<Instance>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Instance {
    pub(crate) instance_id: String,
    pub(crate) vpc_id: String,
    pub(crate) instance_state: InstanceState,
    #[serde(deserialize_with = "items")]
    pub(crate) network_interface_set: Vec<Interface>,
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct InstanceState {
    pub(crate) name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Interface {
    #[serde(deserialize_with = "items")]
    pub(crate) group_set: Vec<Peer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewGroup {
    pub(super) group_id: String,
}

/// Each is named by its `Name` tag, or else by the second field.
macro_rules! candidates {
    ($($kind:ty: $id:ident, $fallback:ident;)*) => {$(
        impl Candidate for $kind {
            fn id(&self) -> &str {
                &self.$id
            }

            fn name(&self) -> &str {
                self.tag_set.get("Name").unwrap_or(&self.$fallback)
            }
        }
    )*};
}

candidates! {
    SecurityGroup: group_id, group_name;
    Subnet: subnet_id, subnet_id;
    ElasticIp: allocation_id, public_ip;
}
