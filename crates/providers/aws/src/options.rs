//! The provider's command-line flags.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::ArgAction;
use trimtab_core::Scheme;

use crate::api::parse_region;
use crate::resource::TargetType;
use crate::tags::{self, Pairs};

const LONGEST_PERIOD: Duration = Duration::from_hours(24 * 7);

/// The flags of `trimtab-aws`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The cluster's region [default: that of AWS_REGION or the profile]
    #[arg(long, value_name = "REGION", value_parser = parse_region)]
    pub(crate) region: Option<String>,
    /// The cluster's VPC [default: that of the Nodes]
    #[arg(long, value_name = "ID", value_parser = vpc_id)]
    pub(crate) vpc_id: Option<String>,
    /// The cluster's name in subnet tags and in the tags of AWS's controller
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub(crate) cluster_name: Option<String>,
    /// Also serve the Services without a class whose type annotation is external or nlb-ip
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) serve_type_external: bool,
    /// For Services that name no scheme: internal or external [default: internal, with a warning]
    #[arg(long, value_name = "SCHEME", value_parser = scheme)]
    pub(crate) default_scheme: Option<Scheme>,
    /// For new Services that name no target type: instance or ip
    #[arg(long, value_name = "TYPE", default_value = "instance", value_parser = target_type)]
    pub(crate) default_target_type: TargetType,
    /// For TLS listeners whose Service names no security policy
    #[arg(long, value_name = "POLICY", value_parser = policy)]
    #[arg(default_value = "ELBSecurityPolicy-2016-08")]
    pub(crate) default_ssl_policy: String,
    /// Tags for every resource that trimtab makes, as KEY=VALUE,KEY=VALUE
    #[arg(long, value_name = "TAGS", value_parser = default_tags)]
    pub(crate) default_tags: Option<Pairs>,
    /// How long an NLB that has been replaced goes on serving, for DNS to follow
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub(crate) replaced_nlb_grace: Duration,
    /// How long old targets stay, at most, while none of the new ones is healthy
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) target_handover: Duration,
    /// For how many NLBs one resync looks for listeners that others have added; the rest take turns
    #[arg(long, value_name = "COUNT", default_value = "200")]
    pub(crate) listener_lists: NonZeroUsize,
}

fn vpc_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    match id.strip_prefix("vpc-") {
        Some(digits) if !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit()) => {
            Ok(id)
        }
        _ => Err("use an ID such as vpc-0123456789abcdef0"),
    }
}

fn cluster_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("use the cluster's name"),
        name => Ok(name.to_owned()),
    }
}

fn scheme(text: &str) -> Result<Scheme, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "internal" => Ok(Scheme::Internal),
        "external" | "internet-facing" => Ok(Scheme::External),
        _ => Err("use internal or external"),
    }
}

fn target_type(text: &str) -> Result<TargetType, &'static str> {
    TargetType::parse(text.trim()).ok_or("use instance or ip")
}

fn policy(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err("use a policy's name, such as ELBSecurityPolicy-TLS13-1-2-2021-06");
    }
    Ok(name.to_owned())
}

fn default_tags(text: &str) -> Result<Pairs, String> {
    let tags = tags::parse_pairs(text).ok_or("use KEY=VALUE pairs, separated by commas")?;
    match tags::faults(&tags).into_iter().next() {
        Some(fault) => Err(fault),
        None => Ok(tags),
    }
}

fn period(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(period) if period <= LONGEST_PERIOD => Ok(period),
        _ => Err("use a duration of up to a week, such as 10m"),
    }
}
