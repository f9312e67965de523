//! Calls to EC2. Lists are read whole and shared, so a user's text never goes into a filter.

mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind, SharedRead};

pub(crate) use self::model::{ElasticIp, Instance, RouteTable, SecurityGroup, Subnet};
use self::model::{NewGroup, Page, Reservation};
use super::Api;
use crate::marks::Pairs;
use crate::resource::Rule;

const VERSION: &str = "2016-11-15";
const VALUES_PER_FILTER: usize = 200;

type Parameters = Vec<(String, String)>;
type Listed<T> = Result<Arc<Vec<T>>, CloudError>;
/// By ID, with `None` for one that EC2 does not know.
pub(crate) type Instances = BTreeMap<String, Option<Instance>>;

#[derive(Default)]
pub(super) struct Snapshots {
    security_groups: SharedRead<Vec<SecurityGroup>>,
    subnets: SharedRead<Vec<Subnet>>,
    route_tables: SharedRead<Vec<RouteTable>>,
    elastic_ips: SharedRead<Vec<ElasticIp>>,
    instances: SharedRead<Instances>,
}

fn parameters<const N: usize>(pairs: [(&str, &str); N]) -> Parameters {
    pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

fn filter(
    name: &str,
    values: impl IntoIterator<Item = impl ToString>,
    page_size: &str,
) -> Parameters {
    let values = (1..)
        .zip(values)
        .map(|(index, it)| (format!("Filter.1.Value.{index}"), it.to_string()));
    let mut all: Parameters = values.collect();
    all.extend((!all.is_empty()).then(|| ("Filter.1.Name".to_owned(), name.to_owned())));
    all.extend(parameters([("MaxResults", page_size)]));
    all
}

fn tag_list<'a>(list: &'a str, tags: &'a Pairs) -> impl Iterator<Item = (String, String)> {
    (1..).zip(tags).flat_map(move |(index, (key, value))| {
        [
            (format!("{list}.{index}.Key"), key.clone()),
            (format!("{list}.{index}.Value"), value.clone()),
        ]
    })
}

impl Api {
    async fn ec2<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        parameters: &Parameters,
    ) -> Result<T, CloudError> {
        let reply = self
            .query(&self.signer.ec2, VERSION, operation, parameters)
            .await?;
        quick_xml::de::from_str(&reply).map_err(|error| {
            CloudError::new(
                ErrorKind::Uncertain,
                format!("{operation}: cannot read the reply: {error}"),
            )
        })
    }

    async fn ec2_write(
        &self,
        operation: &'static str,
        parameters: &Parameters,
    ) -> Result<(), CloudError> {
        self.query(&self.signer.ec2, VERSION, operation, parameters)
            .await
            .map(drop)
    }

    async fn ec2_list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<T>, CloudError> {
        super::elb::pages(|token| async {
            let parameters = parameters
                .iter()
                .cloned()
                .chain(token.map(|token| ("NextToken".to_owned(), token)));
            let page: Page<T> = self.ec2(operation, &parameters.collect()).await?;
            Ok((Some(page.items), page.next_token))
        })
        .await
    }

    pub(crate) async fn security_groups(&self, as_of: Instant) -> Listed<SecurityGroup> {
        let list = self.ec2_list(
            "DescribeSecurityGroups",
            filter("vpc-id", &self.vpc_id, "1000"),
        );
        self.ec2.security_groups.get(as_of, list).await
    }

    pub(crate) async fn subnets(&self, as_of: Instant) -> Listed<Subnet> {
        self.ec2
            .subnets
            .get(
                as_of,
                self.ec2_list("DescribeSubnets", filter("vpc-id", &self.vpc_id, "1000")),
            )
            .await
    }

    pub(crate) async fn route_tables(&self, as_of: Instant) -> Listed<RouteTable> {
        let list = self.ec2_list("DescribeRouteTables", filter("vpc-id", &self.vpc_id, "100"));
        self.ec2.route_tables.get(as_of, list).await
    }

    pub(crate) async fn elastic_ips(&self, as_of: Instant) -> Listed<ElasticIp> {
        self.ec2
            .elastic_ips
            .get(as_of, self.ec2_list("DescribeAddresses", Vec::new()))
            .await
    }

    /// By a filter, since one unknown ID would fail a call by IDs.
    pub(crate) async fn instances(
        &self,
        ids: &BTreeSet<String>,
        as_of: Instant,
    ) -> Result<Arc<Instances>, CloudError> {
        let read = || async {
            let mut all: Instances = ids.iter().map(|id| (id.clone(), None)).collect();
            for batch in Vec::from_iter(ids).chunks(VALUES_PER_FILTER) {
                let found: Vec<Reservation> = self
                    .ec2_list("DescribeInstances", filter("instance-id", batch, "1000"))
                    .await?;
                all.extend(
                    found
                        .into_iter()
                        .flat_map(|it| it.instances_set)
                        .map(|it| (it.instance_id.clone(), Some(it))),
                );
            }
            Ok(all)
        };
        let shared = self.ec2.instances.get(as_of, read()).await?;
        // The pass that made the read may have known other Nodes.
        if ids.iter().all(|id| shared.contains_key(id)) {
            Ok(shared)
        } else {
            read().await.map(Arc::new)
        }
    }

    pub(crate) async fn create_security_group(
        &self,
        vpc: &str,
        name: &str,
        tags: &Pairs,
    ) -> Result<String, CloudError> {
        let mut all = parameters([
            ("VpcId", vpc),
            ("GroupName", name),
            ("GroupDescription", "Managed by trimtab"),
            ("TagSpecification.1.ResourceType", "security-group"),
        ]);
        all.extend(tag_list("TagSpecification.1.Tag", tags));
        self.ec2("CreateSecurityGroup", &all)
            .await
            .map(|NewGroup { group_id }| group_id)
    }

    pub(crate) async fn delete_security_group(&self, id: &str) -> Result<(), CloudError> {
        self.ec2_write("DeleteSecurityGroup", &parameters([("GroupId", id)]))
            .await
    }

    pub(crate) async fn retag_security_group(
        &self,
        id: &str,
        (set, remove): (Pairs, Vec<String>),
    ) -> Result<(), CloudError> {
        let on_group = |more: Parameters| [parameters([("ResourceId.1", id)]), more].concat();
        if !remove.is_empty() {
            let keys = (1..)
                .zip(remove)
                .map(|(index, key)| (format!("Tag.{index}.Key"), key));
            self.ec2_write("DeleteTags", &on_group(keys.collect()))
                .await?;
        }
        if !set.is_empty() {
            self.ec2_write("CreateTags", &on_group(tag_list("Tag", &set).collect()))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn authorize(
        &self,
        group: &str,
        rules: &[&Rule],
        description: Option<&str>,
    ) -> Result<(), CloudError> {
        self.change_rules("AuthorizeSecurityGroupIngress", group, rules, description)
            .await
    }

    pub(crate) async fn revoke(&self, group: &str, rules: &[&Rule]) -> Result<(), CloudError> {
        self.change_rules("RevokeSecurityGroupIngress", group, rules, None)
            .await
    }

    async fn change_rules(
        &self,
        operation: &'static str,
        group: &str,
        rules: &[&Rule],
        description: Option<&str>,
    ) -> Result<(), CloudError> {
        let mut all = parameters([("GroupId", group)]);
        for (
            index,
            Rule {
                protocol,
                ports,
                source,
            },
        ) in (1..).zip(rules)
        {
            let mut add = |name: &str, value: &dyn ToString| {
                all.push((format!("IpPermissions.{index}.{name}"), value.to_string()))
            };
            add("IpProtocol", protocol);
            if let Some((from, to)) = ports {
                add("FromPort", from);
                add("ToPort", to);
            }
            let (list, field) = match source {
                _ if source.starts_with("sg-") => ("Groups", "GroupId"),
                _ if source.starts_with("pl-") => ("PrefixListIds", "PrefixListId"),
                _ if source.contains(':') => ("Ipv6Ranges", "CidrIpv6"),
                _ => ("IpRanges", "CidrIp"),
            };
            add(&format!("{list}.1.{field}"), source);
            description.inspect(|text| add(&format!("{list}.1.Description"), text));
        }
        if rules.is_empty() {
            Ok(())
        } else {
            self.ec2_write(operation, &all).await
        }
    }
}
