//! How a Service's clients get through the security groups of an NLB that is used as it is.

use trimtab_core::text::listed;
use trimtab_core::{DesireInput, Problems};

use super::notes::Notes;
use super::security::{self, OwnGroup};
use crate::api::ec2::SecurityGroup;
use crate::aws::Aws;
use crate::resource::{AwsResource, GuestRules};
use crate::rule::{Rule, Rules};

pub(crate) enum ClientRules {
    /// The NLB is the Service's own, and so is the group that admits its clients.
    Own(OwnGroup),
    /// trimtab made the NLB for another Service, whose group takes these rules.
    Guest(GuestRules),
    /// The NLB's groups are not trimtab's to change.
    Unmanaged,
}

pub(super) async fn resolve(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    resource: &AwsResource,
    notes: &mut Notes<'_>,
) -> Result<ClientRules, Problems> {
    let config = &input.config.security;
    let nlb = resource.nlb();
    let is_dual_stack = nlb.is_some_and(|nlb| nlb.is_dual_stack);
    let ids = nlb.and_then(|nlb| nlb.group_ids()).unwrap_or_default();
    let all = aws.api.ec2.security_groups(input.context.as_of).await?;
    let groups: Vec<&SecurityGroup> = ids.iter().filter_map(|id| all.get(id)).collect();

    let owner = resource.tags.marking().digest();
    let is_owners =
        |group: &&SecurityGroup| owner.is_some() && group.tags.marking().digest() == owner;
    let Some(host) = groups.iter().copied().find(is_owners) else {
        let why = format!(
            "trimtab does not manage the security groups of the NLB {}",
            resource.name
        );
        config.refuse_limits(&why, &mut notes.reader);
        warn_of_closed_ports(input, resource, &groups, notes);
        return Ok(ClientRules::Unmanaged);
    };
    security::check_prefix_lists(aws, input).await?.or(())?;
    config.check_sources(is_dual_stack, &mut notes.reader);
    if owner == Some(input.context.owner.digest()) {
        return Ok(ClientRules::Own(security::own_group(input, is_dual_stack)));
    }

    let sources = config.sources(is_dual_stack);
    let mut wider = others_rules(input, &groups);
    wider.retain(|rule| {
        input.request.ports.iter().any(|port| rule.covers(port))
            && !sources.iter().any(|source| source.contains(&rule.source))
    });
    if !wider.is_empty() {
        let why = format!(
            "another rule in the security groups of the NLB {} covers a port of the Service",
            resource.name
        );
        config.refuse_limits(&why, &mut notes.reader);
    }

    let mut rules = Rules::new();
    for port in &input.request.ports {
        rules.extend(
            sources
                .iter()
                .map(|source| Rule::for_port(port, source.clone())),
        );
    }
    // A group cannot hold the same rule twice, whoever has written it.
    Ok(ClientRules::Guest(GuestRules {
        group: host.group_id.clone(),
        rules: &rules - &others_rules(input, &[host]),
    }))
}

/// The rules of these groups that are not the Service's.
fn others_rules(input: &DesireInput<Aws>, groups: &[&SecurityGroup]) -> Rules {
    groups
        .iter()
        .flat_map(|group| group.rules())
        .filter(|(_, marking)| marking.owner() != Some(&input.context.owner))
        .map(|(rule, _)| rule)
        .collect()
}

fn warn_of_closed_ports(
    input: &DesireInput<Aws>,
    nlb: &AwsResource,
    groups: &[&SecurityGroup],
    notes: &mut Notes,
) {
    let rules = others_rules(input, groups);
    let mut closed = input.request.ports.clone();
    closed.retain(|port| !rules.iter().any(|rule| rule.covers(port)));
    if !groups.is_empty() && !closed.is_empty() {
        notes.warn(format!(
            "no security group of the NLB {} admits {}: add a rule that does",
            nlb.name,
            listed(closed)
        ));
    }
}
