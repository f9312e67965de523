//! `check`: whether the controller could do its work from here, and what to fix.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Args;
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;
use serde_json::json;
use trimtab_core::cloud::RateLimiter;
use trimtab_core::engine::Console;
use trimtab_core::text::{listed, with_causes};
use trimtab_core::{CompetingController, Fence, Metrics, Permission, Profile, Provider, Reason};

use crate::flags::Common;
use crate::screen::{self, BOLD, GREEN, PLAIN, Page, RED, YELLOW};
use crate::session::{Site, answer};

const LEASES: Permission = Permission::new(
    "coordination.k8s.io",
    "leases",
    &["get", "create", "update"],
);

enum Finding {
    Fine(String),
    Doubtful(String),
    Failed(String),
}

impl<E: Into<anyhow::Error>> From<Result<Self, E>> for Finding {
    fn from(result: Result<Self, E>) -> Self {
        result.unwrap_or_else(|error| Self::Failed(with_causes(error.into().as_ref())))
    }
}

pub(crate) async fn check<P: Provider<Options: Args>>(common: Common<P::Options>) -> ExitCode {
    let (mut page, mut has_failed) = (Page::default(), false);
    for (topic, finding) in screen::progress("Checking", findings::<P>(common)).await {
        has_failed |= matches!(finding, Finding::Failed(_));
        let (colour, word, text) = match finding {
            Finding::Fine(text) => (GREEN, "[ ok ]", text),
            Finding::Doubtful(text) => (YELLOW, "[warn]", text),
            Finding::Failed(text) => (RED, "[FAIL]", text),
        };
        page.line(
            "",
            &[
                (colour, &word),
                (BOLD, &format!("{topic}:")),
                (PLAIN, &text),
            ],
        );
    }
    ExitCode::from(u8::from(page.print().is_err() || has_failed))
}

/// A failure ends only the checks that depend on it.
async fn findings<P: Provider<Options: Args>>(
    Common { flags, cloud }: Common<P::Options>,
) -> Vec<(&'static str, Finding)> {
    let limiter = RateLimiter::new(flags.concurrency, Fence::open(), Metrics::default());
    let (site, provider) = tokio::join!(Site::open(&flags, P::PROFILE), P::connect(cloud, limiter));
    let mut all = Vec::new();
    let site = site
        .map_err(|error| all.push(("Kubernetes", Err(error).into())))
        .ok();
    let provider = provider
        .map_err(|error| all.push(("Cloud", Err(error).into())))
        .ok();
    let Some(site) = site else { return all };
    all.push((
        "Kubernetes",
        Finding::Fine(format!(
            "it answers, and the cluster ID is {}",
            site.settings.cluster
        )),
    ));

    let mut needed = permissions(P::PROFILE, site.serves_gateways);
    needed.extend(provider.iter().flat_map(P::permissions));
    all.push(("RBAC", rbac(&site, &needed).await.into()));
    if site.serves_gateways {
        let kinds = trimtab_gateway::find_kinds(&site.client).await;
        all.push((
            "Gateway API",
            kinds
                .map(|()| Finding::Fine("its CRDs are installed".to_owned()))
                .into(),
        ));
    }
    let Some(provider) = provider else { return all };
    all.extend(
        rivals(&site, &provider.rivals())
            .await
            .into_iter()
            .map(|it| ("Other controllers", it)),
    );
    match site.console(provider).await {
        Err(error) => all.push(("Kubernetes", Err(error).into())),
        Ok(console) => {
            let marks = console.owners().await;
            let can_read = marks.is_ok();
            let fine =
                |_| Finding::Fine("the credentials can read; writing is not tried".to_owned());
            all.push(("Cloud", marks.map(fine).into()));
            if can_read {
                all.push(("Configuration", configuration(&console).await.into()));
                all.push(("Services", services(&console).await));
            }
        }
    }
    all
}

fn permissions(profile: &Profile, serves_gateways: bool) -> Vec<Permission> {
    let mut all = vec![
        Permission::new("", "services", &["get", "list", "watch", "patch"]),
        Permission::new("", "services/status", &["patch"]),
        Permission::new("", "nodes", &["list", "watch"]),
        Permission::new("events.k8s.io", "events", &["create"]),
        LEASES,
    ];
    if profile.capabilities.needs_endpoints {
        all.push(Permission::new(
            "discovery.k8s.io",
            "endpointslices",
            &["list", "watch"],
        ));
    }
    if profile.pod_targets.is_some() {
        all.extend([
            Permission::new("", "pods", &["list", "watch"]),
            Permission::new("", "pods/status", &["patch"]),
        ]);
    }
    all.extend(
        profile
            .vendor_objects
            .iter()
            .map(|it| Permission::new(it.group, it.plural, &["list", "patch"])),
    );
    all.extend(
        trimtab_gateway::PERMISSIONS
            .iter()
            .filter(|_| serves_gateways),
    );
    all
}

async fn rbac(site: &Site, needed: &[Permission]) -> anyhow::Result<Finding> {
    let reviews = Api::<SelfSubjectAccessReview>::all(site.client.clone());
    let review = async |(permission, verb): (&Permission, &'static str)| {
        let (resource, subresource) = permission
            .resource
            .split_once('/')
            .unwrap_or((permission.resource, ""));
        let attributes = ResourceAttributes {
            namespace: (*permission == LEASES).then(|| site.client.default_namespace().to_owned()),
            group: Some(permission.group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            verb: Some(verb.to_owned()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let reviewed = answer(reviews.create(
            &PostParams::default(),
            &SelfSubjectAccessReview {
                spec,
                ..Default::default()
            },
        ))
        .await?;
        anyhow::Ok(
            (!reviewed.status.is_some_and(|it| it.allowed)).then_some((permission.resource, verb)),
        )
    };
    let asked = needed
        .iter()
        .flat_map(|permission| permission.verbs.iter().map(move |verb| (permission, *verb)));
    let mut lacking = BTreeMap::<_, Vec<_>>::new();
    for (resource, verb) in try_join_all(asked.map(review)).await?.into_iter().flatten() {
        lacking.entry(resource).or_default().push(verb);
    }
    let lacking = listed(
        lacking
            .iter()
            .map(|(resource, verbs)| format!("{resource} ({})", listed(verbs))),
    );
    Ok(match lacking.is_empty() {
        true => Finding::Fine("this account may do all that `run` does".to_owned()),
        false => Finding::Failed(format!(
            "this account lacks {lacking}: bind it to the roles of the chart, with the values that match these flags"
        )),
    })
}

async fn rivals(site: &Site, rivals: &[CompetingController]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for CompetingController {
        name,
        lease,
        classes,
        fix,
    } in rivals
    {
        let is_certain = classes.is_none_or(|theirs| {
            site.classes
                .named
                .iter()
                .any(|ours| theirs.contains(&&**ours))
        });
        if !is_certain && !site.classes.default {
            continue;
        }
        findings.extend(match site.holder_of(lease).await {
            Ok(None) => None,
            Ok(Some(holder)) if is_certain => Some(Finding::Failed(format!("{name} runs as {holder}, and serves the same Services: {fix}"))),
            // Its Lease does not show whether its part for Services is turned off.
            Ok(Some(holder)) => Some(Finding::Doubtful(format!("{name} runs as {holder}, and may serve Services without a class too: {fix}, or drop --default-class"))),
            Err(error) => Some(Finding::Doubtful(format!("cannot tell whether {name} runs: {error}"))),
        });
    }
    findings.extend(
        findings
            .is_empty()
            .then(|| Finding::Fine("none is seen to compete".to_owned())),
    );
    findings
}

/// Plans a plain Service, which needs all that the flags and the Nodes have to provide.
async fn configuration<P: Provider>(console: &Console<P>) -> anyhow::Result<Finding> {
    let service = json!({
        "metadata": {"namespace": "default", "name": "trimtab-check", "uid": "check"},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
    });
    let preview = console.try_out(serde_json::from_value(service)?).await;
    let all: Vec<_> = preview
        .problems
        .iter()
        .map(|it| it.message.clone())
        .chain(preview.warnings)
        .collect();
    let text = format!("for a Service without annotations, {}", all.join("; "));
    Ok(
        match preview
            .problems
            .iter()
            .any(|it| it.reason == Reason::CloudError)
        {
            true => Finding::Failed(text),
            false if all.is_empty() => Finding::Fine("a Service needs no annotation".to_owned()),
            false => Finding::Doubtful(text),
        },
    )
}

async fn services<P: Provider>(console: &Console<P>) -> Finding {
    let previews = console.plan(None).await;
    let troubled = listed(
        previews
            .iter()
            .filter(|it| !it.problems.is_empty())
            .map(|it| &it.name),
    );
    match troubled.is_empty() {
        true => Finding::Fine(format!("{} served, none with a problem", previews.len())),
        false => Finding::Doubtful(format!("`plan` says what is wrong with {troubled}")),
    }
}
