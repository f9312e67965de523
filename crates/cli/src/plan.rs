//! `plan`: what `run` would do, for the cluster as it is or for a file.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, DynamicObject, ListParams, TypeMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use trimtab_core::commands::{Commands, ObjectRef, Preview};
use trimtab_core::{ObjectName, Provider};
use trimtab_gateway::Gateways;

use crate::flags::{Common, Format, Lookup, Output, PlanFlags};
use crate::gateways::GatewayPlans;
use crate::kubeconfig::answer;
use crate::manifest::{self, Manifest};
use crate::plan_page::Report;
use crate::session::Session;
use crate::{dry_run, screen};

const EXIT_FOR_CHANGES: u8 = 2;

pub(crate) async fn plan<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    flags: PlanFlags,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let manifests = flags.file.as_deref().map(manifest::read).transpose()?;
    ensure!(
        flags.prune
            || manifests
                .as_ref()
                .is_none_or(|manifests| !manifests.is_empty()),
        "the file holds no object with `kind: Service`, and none of the other kinds that trimtab \
         serves"
    );
    let read = async {
        let session = Session::<P>::open(common).await?;
        let (commands, gateways) = session.commands_and_gateways().await?;
        let planner = Planner {
            session: &session,
            lookup,
            commands,
            gateways,
        };
        match manifests {
            Some(manifests) => {
                planner
                    .plan_file(manifests, flags.selector.as_deref())
                    .await
            }
            None => Ok(planner.plan_cluster().await),
        }
    };
    let report = screen::progress(screen::READING, read).await?;
    match output.format {
        Format::Text => report.page().print()?,
        Format::Json => screen::print_json(&report)?,
    }
    Ok(if report.problem_count() > 0 {
        ExitCode::FAILURE
    } else if report.steps().next().is_some() {
        ExitCode::from(EXIT_FOR_CHANGES)
    } else {
        ExitCode::SUCCESS
    })
}

/// The objects that a plan is about, each with what its reader should know of its dry run.
type Caveats = BTreeMap<ObjectRef, Vec<String>>;

struct Planner<'a, P> {
    session: &'a Session<P>,
    lookup: &'a Lookup,
    commands: Commands,
    gateways: Option<Gateways>,
}

impl<P: Provider> Planner<'_, P> {
    async fn plan_cluster(mut self) -> Report {
        let lookup = self.lookup;
        let is_covered = |object: &ObjectRef| lookup.covers(&object.name.namespace);
        let plans = GatewayPlans::of(self.gateways.as_ref()).await;
        let objects = self.previews(plans.select(is_covered), is_covered).await;
        Report {
            objects,
            skipped: Vec::new(),
        }
    }

    async fn plan_file(
        mut self,
        manifests: Vec<Manifest>,
        prune_selector: Option<&str>,
    ) -> anyhow::Result<Report> {
        let before = GatewayPlans::of(self.gateways.as_ref()).await;
        let client = self.session.client();
        let namespace = self.session.namespace(self.lookup);
        let applied = dry_run::apply_all(&client, &self.kinds(), &namespace, manifests).await?;
        let mut caveats = Caveats::new();
        let mut skipped = Vec::new();
        for object in applied {
            self.assume(&object.reference, &object.json)?;
            if self.gateways.is_none() || !Gateways::only_configures(&object.reference.kind) {
                skipped.push(object.reference.clone());
            }
            caveats.insert(object.reference, object.caveats);
        }
        if let Some(selector) = prune_selector {
            self.prune(selector, &mut caveats).await?;
        }

        // A route or parameters in the file can change a Gateway that is not in it.
        let plans = GatewayPlans::of(self.gateways.as_ref()).await;
        let changed = plans.changed_since(&before);
        let is_given = |object: &ObjectRef| caveats.contains_key(object);
        let plans = plans.select(|object| is_given(object) || changed.contains(object));
        let mut objects = self.previews(plans, is_given).await;
        add_caveats(&mut objects, caveats);
        let planned: BTreeSet<&ObjectRef> = objects.iter().map(|preview| &preview.object).collect();
        skipped.retain(|object| !planned.contains(object));
        Ok(Report { objects, skipped })
    }

    /// The previews of Gateways, of their Services and of the selected objects, by name.
    async fn previews(
        &mut self,
        plans: GatewayPlans,
        is_selected: impl Fn(&ObjectRef) -> bool + Sync,
    ) -> Vec<Preview> {
        let client = &self.session.cluster.client;
        let gateways = plans.assume_services(client, &mut self.commands).await;
        let services = gateways.services;
        let is_wanted = |object: &ObjectRef| is_selected(object) || services.contains_key(object);
        let mut previews = self.commands.plan(is_wanted).await;
        add_caveats(&mut previews, services);
        previews.extend(gateways.previews);
        previews.sort_by(|a, b| a.object.cmp(&b.object));
        previews
    }

    fn kinds(&self) -> Vec<ApiResource> {
        let mut kinds = self.commands.kinds();
        if self.gateways.is_some() {
            kinds.extend(Gateways::planned_kinds());
        }
        kinds
    }

    fn assume(&mut self, reference: &ObjectRef, object: &Value) -> anyhow::Result<()> {
        let context = || format!("cannot read {reference}");
        self.commands.assume(object).with_context(context)?;
        if let Some(gateways) = &self.gateways {
            gateways
                .assume(&reference.name, object)
                .with_context(context)?;
        }
        Ok(())
    }

    /// Adds the deletion of the objects that match the selector and that the file lacks.
    async fn prune(&mut self, selector: &str, objects: &mut Caveats) -> anyhow::Result<()> {
        // As in kubectl, pruning stays within the namespaces that the file is about.
        let mut namespaces: Vec<String> = objects
            .keys()
            .map(|object| object.name.namespace.clone())
            .collect();
        if namespaces.is_empty() {
            namespaces.push(self.session.namespace(self.lookup));
        }
        let client = self.session.client();
        for kind in self.kinds() {
            for (reference, object) in as_deleted(&client, &kind, self.lookup, selector).await? {
                if !self.lookup.is_everywhere() && !namespaces.contains(&reference.name.namespace) {
                    continue;
                }
                if let Entry::Vacant(lacking) = objects.entry(reference) {
                    self.assume(lacking.key(), &json!(object))?;
                    lacking.insert(Vec::new());
                }
            }
        }
        Ok(())
    }
}

fn add_caveats(previews: &mut [Preview], mut caveats: Caveats) {
    for preview in previews {
        let own = caveats.remove(&preview.object).unwrap_or_default();
        preview.warnings.extend(own);
    }
}

/// The objects that match a selector, as they would be once their deletion has begun.
async fn as_deleted(
    client: &Client,
    kind: &ApiResource,
    lookup: &Lookup,
    selector: &str,
) -> anyhow::Result<Vec<(ObjectRef, DynamicObject)>> {
    let api = match lookup.namespace() {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    };
    let list = async {
        match api.list(&ListParams::default().labels(selector)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => Ok(listed?.items),
        }
    };
    let listed = answer(list).await;
    let mut deleted = Vec::new();
    for mut object in
        listed.with_context(|| format!("cannot list {} by --selector", kind.plural))?
    {
        // What a controller has made, such as a Gateway's Service, is in nobody's manifests.
        if object
            .owner_references()
            .iter()
            .any(|owner| owner.controller == Some(true))
        {
            continue;
        }
        object
            .metadata
            .deletion_timestamp
            .get_or_insert(Time(Timestamp::now()));
        object.types = Some(TypeMeta {
            api_version: kind.api_version.clone(),
            kind: kind.kind.clone(),
        });
        let reference = ObjectRef {
            name: ObjectName::new(object.namespace().unwrap_or_default(), object.name_any()),
            kind: kind.kind.clone(),
        };
        deleted.push((reference, object));
    }
    Ok(deleted)
}
