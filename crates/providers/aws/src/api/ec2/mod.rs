//! Calls to EC2. Lists are read whole and shared, so a user's free text never goes into a filter.

mod model;
pub(crate) mod security_groups;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::slice;
use std::sync::Arc;

use futures::TryFutureExt;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use trimtab_core::cloud::{CloudError, ErrorKind, SharedRead};

pub(crate) use self::model::{
    ElasticIp, Instance, Interface, RouteTable, SecurityGroup, Subnet, Vpc,
};
use self::model::{ListReply, NewGroup, PrefixList, Reservation};
use self::security_groups::SecurityGroups;
use super::errors::{DUPLICATE_RULE, MISSING_RULE};
use super::paging::{Page, all_pages};
use super::signed::{Parameters, SignedClient};
use crate::rule::{Rule, Source};
use crate::tags::{Pairs, TagChanges};

const VERSION: &str = "2016-11-15";
const VALUES_PER_FILTER: usize = 200;
const PAGE_SIZE: u32 = 1000;
/// The most that the calls for route tables and prefix lists take.
const SMALL_PAGE_SIZE: u32 = 100;
/// Without this, EC2 can hide the instances and interfaces that EKS Auto Mode manages.
const INCLUDE_MANAGED: &str = "IncludeManagedResources";

type SharedList<T> = Result<Arc<Vec<T>>, CloudError>;
/// By ID, with `None` for one that EC2 does not know.
pub(crate) type Instances = BTreeMap<String, Option<Instance>>;

pub(crate) struct Ec2 {
    client: SignedClient,
    vpc_id: Option<String>,
    security_groups: SharedRead<SecurityGroups>,
    subnets: SharedRead<Vec<Subnet>>,
    vpcs: SharedRead<Vec<Vpc>>,
    route_tables: SharedRead<Vec<RouteTable>>,
    elastic_ips: SharedRead<Vec<ElasticIp>>,
    instances: SharedRead<Instances>,
}

impl Ec2 {
    pub(super) fn new(client: SignedClient, vpc_id: Option<String>) -> Self {
        Self {
            client,
            vpc_id,
            security_groups: SharedRead::default(),
            subnets: SharedRead::default(),
            vpcs: SharedRead::default(),
            route_tables: SharedRead::default(),
            elastic_ips: SharedRead::default(),
            instances: SharedRead::default(),
        }
    }

    pub(crate) async fn security_groups(
        &self,
        as_of: Instant,
    ) -> Result<Arc<SecurityGroups>, CloudError> {
        let list = self.list("DescribeSecurityGroups", self.in_vpc(PAGE_SIZE));
        self.security_groups
            .get(as_of, list.map_ok(SecurityGroups::new))
            .await
    }

    pub(crate) async fn subnets(&self, as_of: Instant) -> SharedList<Subnet> {
        let list = self.list("DescribeSubnets", self.in_vpc(PAGE_SIZE));
        self.subnets.get(as_of, list).await
    }

    pub(crate) async fn vpcs(&self, as_of: Instant) -> SharedList<Vpc> {
        let list = self.list("DescribeVpcs", self.in_vpc(PAGE_SIZE));
        self.vpcs.get(as_of, list).await
    }

    pub(crate) async fn route_tables(&self, as_of: Instant) -> SharedList<RouteTable> {
        let list = self.list("DescribeRouteTables", self.in_vpc(SMALL_PAGE_SIZE));
        self.route_tables.get(as_of, list).await
    }

    pub(crate) async fn elastic_ips(&self, as_of: Instant) -> SharedList<ElasticIp> {
        let list = self.list("DescribeAddresses", Parameters::default());
        self.elastic_ips.get(as_of, list).await
    }

    pub(crate) async fn instances(
        &self,
        ids: &BTreeSet<String>,
        as_of: Instant,
    ) -> Result<Arc<Instances>, CloudError> {
        let shared = self.instances.get(as_of, self.read_instances(ids)).await?;
        // The reconcile that made the shared read may have known other Nodes.
        if ids.iter().all(|id| shared.contains_key(id)) {
            return Ok(shared);
        }
        self.read_instances(ids).await.map(Arc::new)
    }

    /// Reads by a filter, since one unknown ID would fail a call by IDs.
    async fn read_instances(&self, ids: &BTreeSet<String>) -> Result<Instances, CloudError> {
        let mut all: Instances = ids.iter().map(|id| (id.clone(), None)).collect();
        for batch in Vec::from_iter(ids).chunks(VALUES_PER_FILTER) {
            let parameters = filter("instance-id", batch, PAGE_SIZE).with(INCLUDE_MANAGED, true);
            let reservations: Vec<Reservation> = self.list("DescribeInstances", parameters).await?;
            for instance in reservations.into_iter().flat_map(|found| found.instances) {
                all.insert(instance.id.clone(), Some(instance));
            }
        }
        Ok(all)
    }

    /// The network interfaces, of any VPC, that have one of these addresses.
    pub(crate) async fn interfaces(&self, ips: &[IpAddr]) -> Result<Vec<Interface>, CloudError> {
        let (ipv4, ipv6): (Vec<IpAddr>, Vec<IpAddr>) = ips.iter().partition(|ip| ip.is_ipv4());
        let filters = [
            ("addresses.private-ip-address", ipv4),
            ("ipv6-addresses.ipv6-address", ipv6),
        ];
        let mut all = Vec::new();
        for (name, ips) in filters {
            for batch in ips.chunks(VALUES_PER_FILTER) {
                let parameters = filter(name, batch, PAGE_SIZE).with(INCLUDE_MANAGED, true);
                all.extend(
                    self.list::<Interface>("DescribeNetworkInterfaces", parameters)
                        .await?,
                );
            }
        }
        Ok(all)
    }

    /// `id` must have been checked to be the ID of a prefix list, since a filter knows wildcards.
    pub(crate) async fn has_prefix_list(&self, id: &str) -> Result<bool, CloudError> {
        let parameters = filter("prefix-list-id", [id], SMALL_PAGE_SIZE);
        let found: Vec<PrefixList> = self.list("DescribeManagedPrefixLists", parameters).await?;
        Ok(found.iter().any(|list| list.prefix_list_id == id))
    }

    pub(crate) async fn create_security_group(
        &self,
        vpc: &str,
        name: &str,
        tags: &Pairs,
    ) -> Result<String, CloudError> {
        let mut parameters = Parameters::default()
            .with("VpcId", vpc)
            .with("GroupName", name)
            .with("GroupDescription", "Managed by trimtab")
            .with("TagSpecification.1.ResourceType", "security-group");
        add_tags(&mut parameters, "TagSpecification.1.Tag", tags);
        let group: NewGroup = self.call("CreateSecurityGroup", &parameters).await?;
        Ok(group.group_id)
    }

    pub(crate) async fn delete_security_group(&self, id: &str) -> Result<(), CloudError> {
        let parameters = Parameters::default().with("GroupId", id);
        self.write("DeleteSecurityGroup", &parameters).await
    }

    pub(crate) async fn retag(&self, id: &str, changes: TagChanges) -> Result<(), CloudError> {
        let resource = Parameters::default().with("ResourceId.1", id);
        if !changes.remove.is_empty() {
            let mut parameters = resource.clone();
            for (index, key) in (1..).zip(&changes.remove) {
                parameters.add(format!("Tag.{index}.Key"), key);
            }
            self.write("DeleteTags", &parameters).await?;
        }
        if !changes.set.is_empty() {
            let mut parameters = resource;
            add_tags(&mut parameters, "Tag", &changes.set);
            self.write("CreateTags", &parameters).await?;
        }
        Ok(())
    }

    /// Adds rules. One that is there already counts as added.
    pub(crate) async fn authorize(
        &self,
        group: &str,
        rules: &[&Rule],
        description: Option<&str>,
    ) -> Result<(), CloudError> {
        let change = RuleChange {
            operation: "AuthorizeSecurityGroupIngress",
            done_already: DUPLICATE_RULE,
            group,
            description,
        };
        self.change_rules(&change, rules).await
    }

    /// Removes rules. One that is gone already counts as removed.
    pub(crate) async fn revoke(&self, group: &str, rules: &[&Rule]) -> Result<(), CloudError> {
        let change = RuleChange {
            operation: "RevokeSecurityGroupIngress",
            done_already: MISSING_RULE,
            group,
            description: None,
        };
        self.change_rules(&change, rules).await
    }

    /// After a stale read, one rule that needs no change fails the whole call.
    /// Each is then sent alone.
    async fn change_rules(
        &self,
        change: &RuleChange<'_>,
        rules: &[&Rule],
    ) -> Result<(), CloudError> {
        let mut batches = vec![rules];
        batches.retain(|batch| !batch.is_empty());
        while let Some(batch) = batches.pop() {
            match self
                .write(change.operation, &change.parameters(batch))
                .await
            {
                Err(error) if error.code() != Some(change.done_already) => return Err(error),
                Err(_) if batch.len() > 1 => batches.extend(batch.iter().map(slice::from_ref)),
                Err(_) | Ok(()) => {}
            }
        }
        Ok(())
    }

    fn in_vpc(&self, page_size: u32) -> Parameters {
        match &self.vpc_id {
            Some(vpc) => filter("vpc-id", [vpc], page_size),
            None => Parameters::default().with("MaxResults", page_size),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        parameters: &Parameters,
    ) -> Result<T, CloudError> {
        let reply = self.client.query(VERSION, operation, parameters).await?;
        quick_xml::de::from_str(&reply).map_err(|error| {
            let message = format!("{operation}: cannot read the reply: {error}");
            CloudError::new(ErrorKind::Uncertain, message)
        })
    }

    async fn write(
        &self,
        operation: &'static str,
        parameters: &Parameters,
    ) -> Result<(), CloudError> {
        self.client.query(VERSION, operation, parameters).await?;
        Ok(())
    }

    async fn list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<T>, CloudError> {
        all_pages(|token| async {
            let mut parameters = parameters.clone();
            if let Some(token) = token {
                parameters.add("NextToken", token);
            }
            let reply: ListReply<T> = self.call(operation, &parameters).await?;
            Page::new(Some(reply.items), reply.next_token)
        })
        .await
    }
}

/// An authorisation or a revocation in one security group.
struct RuleChange<'a> {
    operation: &'static str,
    /// The error code that says that a rule needs no change.
    done_already: &'static str,
    group: &'a str,
    description: Option<&'a str>,
}

impl RuleChange<'_> {
    fn parameters(&self, rules: &[&Rule]) -> Parameters {
        let mut parameters = Parameters::default().with("GroupId", self.group);
        for (index, rule) in (1..).zip(rules) {
            let permission = format!("IpPermissions.{index}");
            parameters.add(format!("{permission}.IpProtocol"), &rule.protocol);
            if let Some((first, last)) = rule.ports {
                parameters.add(format!("{permission}.FromPort"), first);
                parameters.add(format!("{permission}.ToPort"), last);
            }
            let (list, field) = match &rule.source {
                Source::Group(_) => ("Groups", "GroupId"),
                Source::PrefixList(_) => ("PrefixListIds", "PrefixListId"),
                Source::Range(range) if range.addr().is_ipv6() => ("Ipv6Ranges", "CidrIpv6"),
                Source::Range(_) => ("IpRanges", "CidrIp"),
            };
            parameters.add(format!("{permission}.{list}.1.{field}"), &rule.source);
            if let Some(description) = self.description {
                parameters.add(format!("{permission}.{list}.1.Description"), description);
            }
        }
        parameters
    }
}

fn filter(
    name: &str,
    values: impl IntoIterator<Item = impl ToString>,
    page_size: u32,
) -> Parameters {
    let mut parameters = Parameters::default()
        .with("MaxResults", page_size)
        .with("Filter.1.Name", name);
    for (index, value) in (1..).zip(values) {
        parameters.add(format!("Filter.1.Value.{index}"), value);
    }
    parameters
}

fn add_tags(parameters: &mut Parameters, list: &str, tags: &Pairs) {
    for (index, (key, value)) in (1..).zip(tags) {
        parameters.add(format!("{list}.{index}.Key"), key);
        parameters.add(format!("{list}.{index}.Value"), value);
    }
}
