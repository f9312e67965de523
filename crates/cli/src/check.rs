//! `check`: whether the controller could do its work from here, and what to fix.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use trimtab_core::commands::Commands;
use trimtab_core::text::{listed, with_causes};
use trimtab_core::{CompetingController, Permission, Provider, Reason};
use trimtab_gateway::Gateways;

use crate::flags::{Common, Lookup};
use crate::gateways::GatewayPlans;
use crate::kubeconfig::answer;
use crate::lease::apparent_leader;
use crate::published::controller_namespaces;
use crate::rbac;
use crate::screen::{self, BOLD, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::{CloudSide, KubeSide, Session};

enum Finding {
    Fine(String),
    Doubtful(String),
    Failed(String),
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(with_causes(error.as_ref()))
    }
}

#[derive(Default)]
struct Findings {
    page: Page,
    has_failed: bool,
}

impl Findings {
    fn add(&mut self, topic: &str, finding: Finding) {
        self.has_failed |= matches!(finding, Finding::Failed(_));
        let (colour, word, text) = match finding {
            Finding::Fine(text) => (GREEN, "[ ok ]", text),
            Finding::Doubtful(text) => (YELLOW, "[warn]", text),
            Finding::Failed(text) => (RED, "[FAIL]", text),
        };
        self.page.line(
            "",
            &[
                (colour, &word),
                (BOLD, &format!("{topic}:")),
                (PLAIN, &text),
            ],
        );
    }

    /// Notes a failure, which ends only the checks that depend on the value.
    fn require<T>(
        &mut self,
        topic: &str,
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Option<T> {
        result
            .map_err(|error| self.add(topic, error.into().into()))
            .ok()
    }
}

pub(crate) async fn check<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
) -> anyhow::Result<ExitCode> {
    let mut findings = Findings::default();
    screen::progress("Checking", check_all::<P>(common, lookup, &mut findings)).await;
    findings.page.print()?;
    Ok(ExitCode::from(u8::from(findings.has_failed)))
}

/// Returns `None` where a failure leaves nothing more to check.
async fn check_all<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    findings: &mut Findings,
) -> Option<()> {
    let Common { flags, cloud } = common;
    let (kube, cloud) = tokio::join!(
        KubeSide::connect(&flags),
        CloudSide::<P>::connect(&flags, cloud)
    );
    let kube = findings.require("Kubernetes", kube);
    if let Some(kube) = &kube {
        let text = format!(
            "it answers, and the cluster ID is {}",
            kube.settings.cluster
        );
        findings.add("Kubernetes", Finding::Fine(text));
    }
    let cloud = findings.require("Cloud", cloud);
    if let (Some(kube), None) = (&kube, &cloud)
        && let Ok(lacking @ Finding::Failed(_)) = rights_to(&kube.client, basic_permissions()).await
    {
        findings.add("RBAC", lacking);
    }
    let session = Session::new(&flags, kube?, cloud?);

    let mut commands = session.unfilled_commands();
    let gateways = session.watch_gateways();
    findings.add(
        "RBAC",
        rights(&session, &commands, gateways.as_ref())
            .await
            .unwrap_or_else(Finding::from),
    );
    if gateways.is_some() {
        let kinds = trimtab_gateway::find_kinds(&session.cluster.client).await;
        if findings.require("Gateway API", kinds).is_some() {
            findings.add(
                "Gateway API",
                Finding::Fine("its CRDs are installed".to_owned()),
            );
        }
    }
    findings.add("Controller", controller(&session, lookup).await);
    for finding in competitors(&session).await {
        findings.add("Other controllers", finding);
    }

    findings.require("Kubernetes", commands.fill().await)?;
    findings.require("Cloud", commands.read_marks().await)?;
    findings.add(
        "Cloud",
        Finding::Fine("the credentials can read; writing is not tried".to_owned()),
    );
    let objects = objects(&session, &commands, lookup).await;
    findings.add(
        "Configuration",
        configuration(&session, &mut commands)
            .await
            .unwrap_or_else(Finding::from),
    );
    for finding in objects {
        findings.add("Services", finding);
    }
    if let Some(gateways) = &gateways {
        findings.require("Gateways", gateways.check_listed())?;
        let finding = troubled_gateways(&session, gateways, &mut commands, lookup).await;
        findings.add("Gateways", finding);
        for fault in gateways.class_faults().await {
            findings.add("Gateways", Finding::Doubtful(fault));
        }
    }
    Some(())
}

async fn rights<P: Provider>(
    session: &Session<P>,
    commands: &Commands,
    gateways: Option<&Gateways>,
) -> anyhow::Result<Finding> {
    let mut everywhere = commands.permissions();
    if gateways.is_some() {
        everywhere.extend(trimtab_gateway::permissions());
    }
    rights_to(&session.client(), everywhere).await
}

/// The rights that can be checked without a provider, since every controller needs them.
fn basic_permissions() -> Vec<Permission> {
    vec![
        Permission::new("", "nodes", &["list", "watch"]),
        Permission::new("", "services", &["get", "list", "watch", "patch"]),
    ]
}

async fn rights_to(client: &Client, everywhere: Vec<Permission>) -> anyhow::Result<Finding> {
    let leases = [Permission::new(
        "coordination.k8s.io",
        "leases",
        &["get", "create", "update"],
    )];
    let lacking = [
        rbac::lacking(client, &everywhere, None).await?,
        rbac::lacking(client, &leases, Some(client.default_namespace())).await?,
    ];
    let lacking = listed(lacking.into_iter().flatten());
    Ok(if lacking.is_empty() {
        Finding::Fine("this account may do all that `run` does".to_owned())
    } else {
        Finding::Failed(format!(
            "this account lacks {lacking}: bind it to the roles of the chart, with the values \
             that match these flags"
        ))
    })
}

/// All else can be fine while nothing serves the Services.
async fn controller<P: Provider>(session: &Session<P>, lookup: &Lookup) -> Finding {
    let client = session.client();
    let mut namespaces = BTreeSet::from_iter(controller_namespaces(lookup));
    namespaces.insert(client.default_namespace());
    let mut unheld = session.lease_names();
    for namespace in &namespaces {
        let leases = Api::<Lease>::namespaced(client.clone(), namespace);
        // The controller's own account may list Leases only in its own namespace.
        let found = answer(leases.list(&ListParams::default())).await;
        for lease in found.into_iter().flatten() {
            if apparent_leader(&lease).is_some() {
                unheld.remove(&lease.name_any());
            }
        }
    }
    if unheld.is_empty() {
        return Finding::Fine("it runs".to_owned());
    }
    Finding::Doubtful(format!(
        "none is seen to lead in {}: unless it runs with --leader-elect=false, read its pod's \
         log, or pass --controller-namespace",
        listed(namespaces)
    ))
}

async fn competitors<P: Provider>(session: &Session<P>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for competitor in session.provider.competitors() {
        findings.extend(competition(session, competitor).await);
    }
    if findings.is_empty() {
        findings.push(Finding::Fine("none is seen to compete".to_owned()));
    }
    findings
}

async fn competition<P: Provider>(
    session: &Session<P>,
    competitor: CompetingController,
) -> Option<Finding> {
    let CompetingController {
        name,
        lease,
        classes,
        fix,
    } = competitor;
    let shares_a_class = |theirs: &[&str]| {
        session
            .classes
            .named
            .iter()
            .any(|ours| theirs.contains(&ours.as_str()))
    };
    let is_certain = classes.is_none_or(shares_a_class);
    if !is_certain && !session.classes.classless.is_any() {
        return None;
    }
    Some(match session.holder_of(lease).await.transpose()? {
        Ok(holder) if is_certain => Finding::Failed(format!(
            "{name} runs as {holder}, and serves the same Services: {fix}"
        )),
        // Its Lease does not show whether its part for Services is turned off.
        Ok(holder) => Finding::Doubtful(format!(
            "{name} runs as {holder}, and may serve Services without a class too: {fix}, or drop \
             --default-class"
        )),
        Err(error) => Finding::Doubtful(format!("cannot tell whether {name} runs: {error}")),
    })
}

/// Plans a plain Service, which needs all that the flags and the Nodes have to provide.
async fn configuration<P: Provider>(
    session: &Session<P>,
    commands: &mut Commands,
) -> anyhow::Result<Finding> {
    let service = commands.assume(&json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "default", "name": "trimtab-check", "uid": "check"},
        "spec": {
            "type": "LoadBalancer",
            "loadBalancerClass": session.classes.named.first(),
            "ports": [{"port": 80, "nodePort": 30080}],
        },
    }))?;
    let mut previews = commands
        .plan(|object| Some(object) == service.as_ref())
        .await;
    let preview = previews.pop().context("a plain Service is not served")?;
    let has_failed = preview
        .problems
        .iter()
        .any(|problem| problem.reason == Reason::CloudError);
    let problems = preview.problems.into_iter().map(|problem| problem.message);
    let remarks: Vec<String> = problems.chain(preview.warnings).collect();
    if remarks.is_empty() {
        return Ok(Finding::Fine("a Service needs no annotation".to_owned()));
    }
    let text = format!("for a Service without annotations, {}", remarks.join("; "));
    Ok(if has_failed {
        Finding::Failed(text)
    } else {
        Finding::Doubtful(text)
    })
}

async fn objects<P: Provider>(
    session: &Session<P>,
    commands: &Commands,
    lookup: &Lookup,
) -> Vec<Finding> {
    let previews = commands
        .plan(|object| lookup.covers(&object.name.namespace))
        .await;
    let troubled = previews
        .iter()
        .filter(|preview| !preview.problems.is_empty());
    let troubled = listed(troubled.map(|preview| &preview.object.name));
    let mut findings = vec![if troubled.is_empty() {
        Finding::Fine(format!("{} served, none with a problem", previews.len()))
    } else {
        Finding::Doubtful(format!("`plan` says what is wrong with {troubled}"))
    }];
    findings.extend(left_to_the_vendor(session, lookup));
    for (object, risk) in commands.rollout_risks().await {
        if lookup.covers(&object.name.namespace) {
            findings.push(Finding::Doubtful(format!("{}: {risk}", object.name)));
        }
    }
    findings
}

async fn troubled_gateways<P: Provider>(
    session: &Session<P>,
    gateways: &Gateways,
    commands: &mut Commands,
    lookup: &Lookup,
) -> Finding {
    let plans = GatewayPlans::of(Some(gateways)).await;
    let plans = plans.select(|object| lookup.covers(&object.name.namespace));
    let client = &session.cluster.client;
    let troubled = listed(plans.troubled(client, commands).await);
    if troubled.is_empty() {
        return Finding::Fine("no Gateway or route has a problem".to_owned());
    }
    Finding::Doubtful(format!("`plan` says what is wrong with {troubled}"))
}

/// Some vendors' controllers give a load balancer to a Service of another type. Nothing serves
/// those once trimtab has taken that controller's place.
fn left_to_the_vendor<P: Provider>(session: &Session<P>, lookup: &Lookup) -> Option<Finding> {
    let mut services = session.cluster.caches.services.all();
    services.retain(|service| {
        let has_finalizer = P::PROFILE
            .vendor
            .finalizers
            .iter()
            .any(|name| service.metadata.has_finalizer(name));
        has_finalizer && !service.is_load_balancer() && lookup.covers(&service.name().namespace)
    });
    if services.is_empty() || !session.classes.classless.is_any() {
        return None;
    }
    Some(Finding::Doubtful(format!(
        "the vendor's controller has served {}, whose type is not LoadBalancer, so trimtab leaves \
         their load balancers alone: set the type to have them served",
        listed(services.iter().map(|service| service.name()))
    )))
}
