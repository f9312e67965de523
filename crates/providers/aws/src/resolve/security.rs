//! The security groups of a Service's own NLB.

use std::collections::BTreeSet;

use trimtab_core::text::quoted;
use trimtab_core::{
    Candidate, DesireInput, Lendable, Problem, Problems, Reference, ServiceContext,
};

use super::kept::Keeper;
use super::notes::Notes;
use crate::annotations::{
    EXTRA_SECURITY_GROUPS, NO_SECURITY_GROUPS, PATH_MTU_DISCOVERY, PREFIX_LISTS,
    PRIVATE_LINK_RULES, SECURITY_GROUPS,
};
use crate::api::ec2::SecurityGroup;
use crate::aws::Aws;
use crate::resource::Nlb;
use crate::rule::Source;

#[derive(Default)]
pub(crate) struct Security {
    pub(crate) own_group: Option<OwnGroup>,
    /// The user's groups, and the one that the vendor's controller shares between its NLBs.
    pub(crate) other_groups: BTreeSet<String>,
    pub(crate) has_backend_group: bool,
    /// The NLB has no security group, and can never get one.
    pub(crate) is_absent: bool,
    pub(crate) filters_private_link: Option<bool>,
}

/// The group that admits the Service's clients.
pub(crate) struct OwnGroup {
    pub(crate) sources: BTreeSet<Source>,
    pub(crate) kept: BTreeSet<String>,
}

/// `keeper` is that of the NLB.
pub(super) async fn resolve(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
    existing: Option<&Nlb>,
    vpc: &str,
    is_dual_stack: bool,
    keeper: &mut Keeper,
    notes: &mut Notes<'_>,
) -> Result<Security, Problems> {
    let config = &input.config.security;
    let present = existing.and_then(Nlb::group_ids);
    match present.as_ref().map(BTreeSet::is_empty) {
        Some(false) if config.is_disabled => {
            return Err(Problem::invalid(format!(
                "{}: \"true\" is not allowed, since an NLB cannot lose its last security group: \
                 remove it, or create the Service anew",
                NO_SECURITY_GROUPS.key
            ))
            .into());
        }
        Some(true) => return Ok(without_groups(input, notes)),
        None if config.is_disabled => return Ok(without_groups(input, notes)),
        Some(false) | None => {}
    }

    let all = aws.api.ec2.security_groups(input.context.as_of).await?;
    let mut problems = check_prefix_lists(aws, input).await?;
    let mut named = BTreeSet::new();
    for reference in config.groups.iter().chain(&config.extra_groups) {
        let in_vpc = all.all().iter().filter(|group| group.vpc_id == vpc);
        match find_group(input.context, reference, in_vpc) {
            Ok(group) => {
                named.insert(group.group_id.clone());
            }
            Err(problem) => problems.push(problem),
        }
    }

    let present = existing
        .map(|nlb| nlb.other_groups.clone())
        .unwrap_or_default();
    let is_vendors = |id: &String| {
        all.get(id)
            .is_some_and(|group| group.tags.is_vendors_backend_group())
    };
    let (vendors, found): (BTreeSet<_>, BTreeSet<_>) = present.into_iter().partition(is_vendors);
    let stated = Some(named).filter(|named| !named.is_empty());
    let is_stated = stated.is_some();
    let users = keeper.choose("security-groups", stated, Some(found), BTreeSet::new());

    // If groups that were taken over are all that admits clients, an own group would admit more.
    let has_own_already = input
        .existing
        .iter()
        .any(|found| found.resource.client_rules().is_some());
    let relies_on_kept =
        !is_stated && !users.is_empty() && !has_own_already && !config.limits_clients();
    let has_own_group = config.groups.is_empty() && !relies_on_kept;
    if has_own_group {
        config.check_sources(is_dual_stack, &mut notes.reader);
    }
    problems.or(Security {
        own_group: has_own_group.then(|| own_group(input, is_dual_stack)),
        other_groups: &users | &vendors,
        has_backend_group: config.manages_node_rules,
        is_absent: false,
        filters_private_link: config.filters_private_link,
    })
}

pub(super) fn own_group(input: &DesireInput<Aws>, is_dual_stack: bool) -> OwnGroup {
    let config = &input.config.security;
    let existing = input
        .existing
        .iter()
        .find(|found| found.resource.client_rules().is_some());
    let rules = existing.and_then(|found| found.resource.client_rules());
    let found: BTreeSet<Source> = rules
        .into_iter()
        .flatten()
        .map(|rule| rule.source.clone())
        .collect();
    let asked = config.sources(is_dual_stack);
    let is_narrower = !found.is_empty() && found.is_disjoint(&asked);

    let mut keeper = Keeper::of(existing);
    let stated = config.states_clients().then(|| asked.clone());
    OwnGroup {
        sources: keeper.choose("sources", stated, is_narrower.then_some(found), asked),
        kept: keeper.kept,
    }
}

fn without_groups(input: &DesireInput<Aws>, notes: &mut Notes) -> Security {
    let config = &input.config.security;
    let why = "the NLB has no security groups, and can never get one";
    if !config.manages_node_rules {
        config.refuse_limits(why, &mut notes.reader);
    }
    if !config.groups.is_empty() {
        let why = format!("{why}, so clients that these groups shut out could connect");
        notes.reader.cannot_do_without(SECURITY_GROUPS.key, &why);
    }
    for annotation in [
        &EXTRA_SECURITY_GROUPS,
        &PATH_MTU_DISCOVERY,
        &PRIVATE_LINK_RULES,
    ] {
        if notes.reader.given(annotation).is_some() {
            notes.reader.not_honoured(annotation.key, why);
        }
    }
    Security {
        is_absent: true,
        ..Security::default()
    }
}

/// Looks up the prefix lists, apart from those that a rule of the Service's has already.
pub(super) async fn check_prefix_lists(
    aws: &Aws,
    input: &DesireInput<'_, Aws>,
) -> Result<Problems, Problem> {
    let mut problems = Problems::default();
    for id in &input.config.security.prefix_lists {
        let source = Source::PrefixList(id.clone());
        let is_known = input
            .existing
            .iter()
            .filter_map(|found| found.resource.client_rules())
            .any(|rules| rules.iter().any(|rule| rule.source == source));
        if !is_known && !aws.api.ec2.has_prefix_list(id).await? {
            problems.push(Problem::missing(format!(
                "{}: {} matches no prefix list: create it, or correct the ID",
                PREFIX_LISTS.key,
                quoted(id)
            )));
        }
    }
    Ok(problems)
}

/// Finds a group by its ID, `Name` tag or name. One of another namespace needs a lending rule.
fn find_group<'a>(
    context: &ServiceContext,
    reference: &Reference,
    in_vpc: impl Iterator<Item = &'a SecurityGroup>,
) -> Result<&'a SecurityGroup, Problem> {
    let (allowed, refused): (Vec<&SecurityGroup>, Vec<&SecurityGroup>) =
        in_vpc.partition(|group| {
            !context.is_foreign(&group.marking()) || context.may_borrow(&group.loan())
        });
    let is_meant = |group: &&SecurityGroup| {
        let names = [group.id(), group.name(), &group.group_name];
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&reference.target))
    };
    if !allowed.iter().any(is_meant) && refused.iter().any(is_meant) {
        let refusal = context.refusal(&reference.target).message;
        return Err(Problem::invalid(format!("{}: {refusal}", reference.source)));
    }
    let by_group_name = allowed
        .iter()
        .find(|group| group.group_name == reference.target);
    let resolved = reference.resolve("security group of the VPC", allowed.iter().copied());
    resolved.or_else(|problem| by_group_name.copied().ok_or(problem))
}
