use std::time::Duration;

use trimtab_core::request::Scheme;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The cluster's VPC [default: that of the Nodes]
    #[arg(long, value_name = "ID", value_parser = vpc_id)]
    pub(crate) vpc_id: Option<String>,
    /// The cluster's name in subnet tags and in the tags of AWS's controller
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub(crate) cluster_name: Option<String>,
    /// For Services that name no scheme: internal or external [default: internal, with a warning]
    #[arg(long, value_name = "SCHEME", value_parser = scheme)]
    pub(crate) default_scheme: Option<Scheme>,
    /// How long an NLB that has been replaced goes on serving, for DNS to follow
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub(crate) replaced_nlb_grace: Duration,
    /// How long old targets stay, at most, while none of the new ones is healthy
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) target_handover: Duration,
}

fn vpc_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    let digits = id.strip_prefix("vpc-").filter(|digits| !digits.is_empty());
    let is_valid = digits.is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()));
    is_valid
        .then_some(id)
        .ok_or("use an ID such as vpc-0123456789abcdef0")
}

fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|name| !name.is_empty())
        .ok_or("use the cluster's name")
}

fn scheme(text: &str) -> Result<Scheme, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "internal" => Ok(Scheme::Internal),
        "external" | "internet-facing" => Ok(Scheme::External),
        _ => Err("use internal or external"),
    }
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let period = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    period
        .filter(|it| *it <= Duration::from_hours(24 * 7))
        .ok_or("use a duration of up to a week, such as 10m")
}
