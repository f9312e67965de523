//! `plan`: what `run` would do, for the cluster as it is or for a file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, DynamicObject, ListParams, TypeMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use trimtab_core::commands::{Commands, ObjectRef};
use trimtab_core::{ObjectName, Provider};

use crate::flags::{Common, Format, Lookup, Output, PlanFlags};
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
        let commands = session.commands().await?;
        match manifests {
            Some(manifests) => {
                plan_file(
                    &session,
                    commands,
                    lookup,
                    manifests,
                    flags.selector.as_deref(),
                )
                .await
            }
            None => Ok(Report {
                objects: commands
                    .plan(|object| lookup.covers(&object.name.namespace))
                    .await,
                skipped: Vec::new(),
            }),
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

async fn plan_file<P: Provider>(
    session: &Session<P>,
    mut commands: Commands,
    lookup: &Lookup,
    manifests: Vec<Manifest>,
    prune_selector: Option<&str>,
) -> anyhow::Result<Report> {
    let client = session.client();
    let kinds = commands.kinds();
    let applied =
        dry_run::apply_all(&client, &kinds, &session.namespace(lookup), manifests).await?;
    let mut caveats: BTreeMap<ObjectRef, Vec<String>> = BTreeMap::new();
    for object in &applied {
        let assumed = commands.assume(&object.json);
        assumed.with_context(|| format!("cannot read {}", object.reference))?;
        caveats.insert(object.reference.clone(), object.caveats.clone());
    }
    if let Some(selector) = prune_selector {
        // As in kubectl, pruning stays within the namespaces that the file is about.
        let mut namespaces: Vec<String> = caveats
            .keys()
            .map(|object| object.name.namespace.clone())
            .collect();
        if namespaces.is_empty() {
            namespaces.push(session.namespace(lookup));
        }
        for kind in &kinds {
            for (reference, object) in as_deleted(&client, kind, lookup, selector).await? {
                if !lookup.is_everywhere() && !namespaces.contains(&reference.name.namespace) {
                    continue;
                }
                if let Entry::Vacant(lacking) = caveats.entry(reference) {
                    commands.assume(&json!(object))?;
                    lacking.insert(Vec::new());
                }
            }
        }
    }

    let mut objects = commands.plan(|object| caveats.contains_key(object)).await;
    for preview in &mut objects {
        preview
            .warnings
            .extend(caveats.remove(&preview.object).unwrap_or_default());
    }
    let given = applied.into_iter().map(|object| object.reference);
    Ok(Report {
        objects,
        skipped: given
            .filter(|reference| caveats.contains_key(reference))
            .collect(),
    })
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
