//! The subnets and Elastic IPs of a Service's own NLB.

use std::collections::BTreeMap;

use trimtab_core::request::{IpFamily, Scheme};
use trimtab_core::text::listed;
use trimtab_core::{Candidate, DesireInput, Problem, Problems, still_borrowed};

use super::{Notes, Placement};
use crate::Aws;
use crate::annotations::{ELASTIC_IPS, SUBNETS};
use crate::api::ec2::{RouteTable, Subnet};
use crate::marks::Tags;
use crate::resource::{Item, Mapping, Spec};

const FEWEST_FREE_ADDRESSES: u32 = 8;
const CLUSTER_TAG: &str = "kubernetes.io/cluster/";

pub(crate) struct Subnets {
    pub(crate) subnets: BTreeMap<String, Mapping>,
    pub(crate) elastic_ips: Vec<Item>,
    pub(crate) is_dual_stack: bool,
}

impl Aws {
    pub(super) async fn placement_subnets(
        &self,
        input: &DesireInput<'_, Self>,
        placement: &Placement,
        vpc: &str,
        notes: &mut Notes,
    ) -> Result<Subnets, Problems> {
        let all = self.api.subnets(input.context.as_of).await?;
        let all: Vec<_> = all.iter().filter(|subnet| subnet.vpc_id == vpc).collect();
        let now = placement
            .balancer()
            .map(|balancer| balancer.subnets.clone())
            .unwrap_or_default();
        let chosen = match (input.config.subnets.is_empty(), now.is_empty()) {
            (false, _) => named(input, &all, &now)?,
            (true, true) => self.discover(input, &all, vpc).await?,
            (true, false) => now
                .keys()
                .filter_map(|id| all.iter().find(|it| it.subnet_id == *id).copied())
                .collect(),
        };
        let mapping = |subnet: &&Subnet| {
            let new = || Mapping {
                zone: subnet.availability_zone.clone(),
                ..Mapping::default()
            };
            (
                subnet.subnet_id.clone(),
                now.get(&subnet.subnet_id).cloned().unwrap_or_else(new),
            )
        };
        let mut subnets: BTreeMap<_, _> = chosen.iter().map(mapping).collect();
        let elastic_ips = self.elastic_ips(input, &chosen, &now).await?;
        for (subnet, address) in chosen.iter().zip(&elastic_ips) {
            subnets
                .entry(subnet.subnet_id.clone())
                .or_default()
                .elastic_ip = address.id.clone();
        }
        let kept = listed(
            subnets
                .values()
                .filter_map(|mapping| mapping.elastic_ip.as_ref()),
        );
        if elastic_ips.is_empty() && !kept.is_empty() {
            notes.warnings.push(still_borrowed(
                &format!("the Elastic IPs {kept}"),
                ELASTIC_IPS.key,
            ));
        }
        Ok(Subnets {
            subnets,
            elastic_ips,
            is_dual_stack: is_dual_stack(input, &chosen, notes)?,
        })
    }

    /// One for each zone, sorted by ID.
    async fn discover<'a>(
        &self,
        input: &DesireInput<'_, Self>,
        all: &[&'a Subnet],
        vpc: &str,
    ) -> Result<Vec<&'a Subnet>, Problems> {
        let is_public = input.scheme == Scheme::External;
        let role = if is_public {
            "kubernetes.io/role/elb"
        } else {
            "kubernetes.io/role/internal-elb"
        };
        let mut found: Vec<_> = all
            .iter()
            .copied()
            .filter(|it| matches!(it.tag_set.get(role), Some("1" | "")))
            .collect();
        if found.is_empty() {
            let tables = self.api.route_tables(input.context.as_of).await?;
            found.extend(
                all.iter()
                    .filter(|subnet| reaches_the_internet(subnet, &tables) == is_public),
            );
        }
        let ours = self
            .options
            .cluster_name
            .as_ref()
            .map(|name| format!("{CLUSTER_TAG}{name}"));
        let is_ours = |subnet: &Subnet| {
            ours.as_ref()
                .is_some_and(|tag| subnet.tag_set.get(tag).is_some())
        };
        found.retain(|it| {
            let is_others = ours.is_some() && !is_ours(it) && has_cluster_tag(&it.tag_set);
            // A Local Zone's name has more parts than a region's and its letter.
            let is_in_a_zone =
                it.outpost_arn.is_empty() && it.availability_zone.split('-').count() <= 4;
            !is_others && is_in_a_zone && it.available_ip_address_count >= FEWEST_FREE_ADDRESSES
        });
        found.sort_by_key(|it| (&it.availability_zone, !is_ours(it), &it.subnet_id));
        found.dedup_by_key(|it| &it.availability_zone);
        found.sort_by_key(|it| &it.subnet_id);
        if found.is_empty() {
            return Err(Problem::missing(format!(
                "{vpc} has no subnet for an {} NLB: tag one with {FEWEST_FREE_ADDRESSES} free addresses {role}=1, or set {}",
                input.scheme, SUBNETS.key
            ))
            .into());
        }
        Ok(found)
    }

    /// In the order of `subnets`.
    async fn elastic_ips(
        &self,
        input: &DesireInput<'_, Self>,
        subnets: &[&Subnet],
        now: &BTreeMap<String, Mapping>,
    ) -> Result<Vec<Item>, Problems> {
        let references = &input.config.elastic_ips;
        let Some(source) = references.first().map(|reference| reference.source) else {
            return Ok(Vec::new());
        };
        if input.scheme == Scheme::Internal {
            return Err(Problem::invalid(format!("{source}: an internal NLB has no Elastic IPs: remove them, or make it internet-facing")).into());
        }
        if references.len() != subnets.len() {
            let (count, subnets) = (
                references.len(),
                listed(subnets.iter().map(|it| &it.subnet_id)),
            );
            return Err(Problem::invalid(format!(
                "{source}: {count} Elastic IPs do not fit the subnets {subnets}: give one for each, or set {}",
                SUBNETS.key
            ))
            .into());
        }
        let all = self.api.elastic_ips(input.context.as_of).await?;
        let (mut items, mut problems) = (Vec::<Item>::new(), Problems::default());
        for (reference, subnet) in references.iter().zip(subnets) {
            let by_ip = all
                .iter()
                .find(|address| address.public_ip == reference.target);
            let address =
                match by_ip.map_or_else(|| reference.resolve("Elastic IP", all.iter()), Ok) {
                    Ok(address) => address,
                    Err(problem) => {
                        problems.push(problem);
                        continue;
                    }
                };
            let holder = now
                .iter()
                .find(|(_, it)| it.elastic_ip.as_deref() == Some(address.id()))
                .map(|(id, _)| id);
            let is_in_place = holder.is_some_and(|id| *id == subnet.subnet_id);
            problems.extend(match holder {
                _ if items.iter().any(|it| it.id() == address.id()) => Some(Problem::invalid(format!("{reference} comes twice: give each subnet its own"))),
                _ if is_in_place => None,
                _ if holder.is_some() || now.contains_key(&subnet.subnet_id) => Some(Problem::invalid(format!(
                    "{reference} cannot be given to {}, since AWS fixes a subnet's address when the NLB joins it: \
                     remove the subnet from {}, and add it again with its Elastic IP",
                    subnet.subnet_id, SUBNETS.key
                ))),
                _ if !address.association_id.is_empty() => Some(Problem::conflict(format!(
                    "{reference} is in use ({}): free it, or use another",
                    address.association_id
                ))),
                _ => None,
            });
            items.push(Item::existing(
                address.id(),
                address.name(),
                &Tags::default(),
                Spec::ElasticIp,
            ));
        }
        problems.or(items)
    }
}

pub(super) fn has_cluster_tag(tags: &Tags) -> bool {
    tags.0.keys().any(|key| key.starts_with(CLUSTER_TAG))
}

fn named<'a>(
    input: &DesireInput<Aws>,
    all: &[&'a Subnet],
    now: &BTreeMap<String, Mapping>,
) -> Result<Vec<&'a Subnet>, Problems> {
    let (mut chosen, mut problems) = (Vec::<&Subnet>::new(), Problems::default());
    for reference in &input.config.subnets {
        let subnet = match reference.resolve("subnet of the VPC", all.iter().copied()) {
            Ok(subnet) => subnet,
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        let zone = &subnet.availability_zone;
        if let Some(twin) = chosen.iter().find(|other| other.availability_zone == *zone) {
            problems.push(Problem::invalid(format!(
                "{reference} is in {zone}, like {}: give one subnet for each zone",
                twin.name()
            )));
        } else if let Some((old, _)) = now
            .iter()
            .find(|(id, it)| it.zone == *zone && **id != subnet.subnet_id)
        {
            problems.push(Problem::invalid(format!(
                "{reference} cannot take the place of {old} in {zone} in one step: list neither, wait three \
                 minutes after the Service is ready, and then add the new one"
            )));
        }
        chosen.push(subnet);
    }
    problems.or(chosen)
}

fn reaches_the_internet(subnet: &Subnet, tables: &[RouteTable]) -> bool {
    let in_vpc = || tables.iter().filter(|table| table.vpc_id == subnet.vpc_id);
    let own = in_vpc().find(|table| {
        table
            .association_set
            .iter()
            .any(|it| it.subnet_id == subnet.subnet_id)
    });
    let table =
        own.or_else(|| in_vpc().find(|table| table.association_set.iter().any(|it| it.main)));
    table.is_some_and(|table| {
        table
            .route_set
            .iter()
            .any(|route| route.gateway_id.starts_with("igw-"))
    })
}

fn is_dual_stack(
    input: &DesireInput<Aws>,
    subnets: &[&Subnet],
    notes: &mut Notes,
) -> Result<bool, Problem> {
    let (asked, request) = (input.config.is_dual_stack, input.request);
    if !asked.unwrap_or(request.families.contains(&IpFamily::IPv6)) {
        return Ok(false);
    }
    let lacking = listed(
        subnets
            .iter()
            .filter(|it| it.ipv6_cidr_block_association_set.is_empty())
            .map(|it| &it.subnet_id),
    );
    if lacking.is_empty() {
        return Ok(true);
    }
    let why = format!(
        "a dual-stack NLB needs an IPv6 range in {lacking}: add one, or set {}",
        SUBNETS.key
    );
    if asked.is_some() || request.needs_all_families || !request.families.contains(&IpFamily::IPv4)
    {
        return Err(Problem::missing(why));
    }
    notes
        .warnings
        .push(format!("spec.ipFamilies is not honoured: {why}"));
    Ok(false)
}
