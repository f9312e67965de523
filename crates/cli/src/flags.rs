//! The command line. Its flags are public interface.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches, Subcommand, ValueEnum};
use trimtab_core::engine::BorrowRule;
use trimtab_core::request::DeletionPolicy;
use trimtab_core::{ClusterId, ObjectName, Provider};

#[derive(Subcommand)]
pub(crate) enum Verb<O: Args> {
    /// Run the controller
    Run {
        #[command(flatten)]
        run: RunFlags,
        #[command(flatten)]
        common: Common<O>,
    },
    /// Show what `run` would do. Exits with 0 for no change, 2 for changes, 1 for an error
    Plan {
        /// Plan for the Services of this manifest; - is standard input
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        common: Common<O>,
    },
    /// Show the cloud resources behind a Service, and the health of its backends
    Describe {
        #[arg(value_name = "NAMESPACE/NAME", value_parser = service_name)]
        service: ObjectName,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        common: Common<O>,
    },
    /// List the resources that are marked for this cluster and whose Service is gone
    Orphans {
        #[command(flatten)]
        orphans: OrphansFlags,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        common: Common<O>,
    },
    /// Test credentials, RBAC and configuration, and look for a controller that would compete
    Check {
        #[command(flatten)]
        common: Common<O>,
    },
    /// With the controller stopped: remove trimtab's marks, conditions and finalizer; traffic goes on
    Release {
        #[command(flatten)]
        release: ReleaseFlags,
        #[command(flatten)]
        common: Common<O>,
    },
    /// Print a script that completes verbs and flags
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub(crate) struct Common<O: Args> {
    #[command(flatten)]
    pub(crate) flags: CommonFlags,
    #[command(flatten, next_help_heading = "Cloud")]
    pub(crate) cloud: O,
}

#[derive(Args)]
pub(crate) struct CommonFlags {
    /// The kubeconfig file [default: KUBECONFIG, ~/.kube/config, then the pod's account]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// A class to serve; repeat it for more [default: trimtab.dev/<cloud>]
    #[arg(long, value_name = "CLASS", value_delimiter = ',', value_parser = class)]
    pub(crate) load_balancer_class: Vec<String>,
    /// Also serve Services without a class, in place of the cloud's own controller
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) default_class: bool,
    /// Goes into every ownership mark [default: the UID of kube-system]
    #[arg(long, value_name = "ID")]
    pub(crate) cluster_id: Option<ClusterId>,
    /// Show each cloud resource in a condition of the Service
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) enable_l4lb_svc_conditions: bool,
    /// For Services that set none: Delete or Retain
    #[arg(long, value_name = "POLICY", default_value = "Delete")]
    pub(crate) default_deletion_policy: DeletionPolicy,
    /// What a namespace may name as its load balancer, address or backend service; repeat it, and use * and ? [default: *=*]
    #[arg(long, value_name = "NAMESPACE=NAME", value_delimiter = ',')]
    pub(crate) allow_borrow: Vec<BorrowRule>,
    /// Also serve Gateways of the classes whose controllerName is trimtab.dev/<cloud>
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) enable_gateway: bool,
    /// Cloud requests in flight
    #[arg(long, value_name = "COUNT", default_value = "32", value_parser = count)]
    pub(crate) concurrency: NonZeroU16,
    /// The form of log lines; RUST_LOG filters them
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub(crate) log_format: Format,
}

#[derive(Args)]
pub(crate) struct RunFlags {
    /// Report, but change nothing in the cloud
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) paused: bool,
    /// Write only while holding a Lease; =false for a single process
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) leader_elect: bool,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080", value_parser = socket)]
    pub(crate) http_address: SocketAddr,
    /// How often the cloud is checked for drift
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) resync: Duration,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct ReleaseFlags {
    #[arg(value_name = "NAMESPACE/NAME", value_parser = service_name)]
    pub(crate) service: Option<ObjectName>,
    /// Every Service of the served classes
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct OrphansFlags {
    /// Delete them, after showing the list and asking
    #[arg(long)]
    pub(crate) delete: bool,
    /// Do not ask
    #[arg(short, long, requires = "delete")]
    pub(crate) yes: bool,
}

#[derive(Clone, Copy, Args)]
pub(crate) struct Output {
    /// The form of the output
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub(crate) output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn command<P: Provider<Options: Args>>() -> Command {
    let cloud = P::PROFILE.name;
    Verb::<P::Options>::augment_subcommands(Command::new(format!("trimtab-{cloud}")))
        .about(format!(
            "Turns Kubernetes Services into {cloud} load balancers"
        ))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .mut_subcommands(|verb| verb.mut_args(with_conventions))
}

/// `None` once help or the version has been printed.
pub(crate) fn parse<P: Provider<Options: Args>>() -> anyhow::Result<Option<Verb<P::Options>>> {
    match command::<P>()
        .try_get_matches()
        .and_then(|matches| Verb::from_arg_matches(&matches))
    {
        Ok(verb) => Ok(Some(verb)),
        Err(error) if error.use_stderr() => Err(anyhow!(in_one_line(&error))),
        Err(help) => {
            // A closed pipe is the reader's choice.
            let _ = help.print();
            Ok(None)
        }
    }
}

/// Every flag with a value is also `TRIMTAB_<FLAG>`, and a boolean reads `--flag` or `--flag=false`.
fn with_conventions(arg: Arg) -> Arg {
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    let Some(long) = arg.get_long().filter(|_| !is_switch) else {
        return arg;
    };
    let variable = format!("TRIMTAB_{}", long.to_uppercase().replace('-', "_"));
    let arg = arg.env(variable).hide_env_values(true);
    if arg.get_value_parser().type_id() != std::any::TypeId::of::<bool>() {
        return arg;
    }
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
}

fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_boilerplate = |part: &&str| part.starts_with("Usage:") || part.starts_with("For more");
    let parts = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .map(str::trim);
    let parts: Vec<_> = parts.filter(|part| !is_boilerplate(part)).collect();
    format!("{}; see --help", parts.join("; "))
}

fn class(text: &str) -> Result<String, &'static str> {
    let class = text.trim();
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if class.is_empty() || !class.chars().all(allowed) {
        return Err("use a name such as example.com/edge");
    }
    Ok(class.to_owned())
}

fn count(text: &str) -> Result<NonZeroU16, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "use a whole number from 1 to 65535")
}

fn socket(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let address = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.to_owned()
    };
    let mut found = address.to_socket_addrs().into_iter().flatten();
    found
        .next()
        .ok_or("use a host and a port, such as 0.0.0.0:8080")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(24 * 365);
    let period = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    period
        .filter(|it| allowed.contains(it))
        .ok_or("use a duration from 1s to a year, such as 5m")
}

pub(crate) fn service_name(text: &str) -> Result<ObjectName, &'static str> {
    let is_label = |part: &str| {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.chars().all(allowed)
    };
    match text.trim().split_once('/') {
        Some((namespace, name)) if is_label(namespace) && is_label(name) => Ok(ObjectName {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }),
        _ => Err("use NAMESPACE/NAME in lower case, such as default/web"),
    }
}
