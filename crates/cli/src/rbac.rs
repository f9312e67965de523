//! Asks the server whether this account has the rights that a command needs.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::PostParams;
use kube::{Api, Client};
use trimtab_core::Permission;
use trimtab_core::text::listed;

use crate::kubeconfig::answer;

/// Returns the rights that are lacking, in words, or `None` if there are none.
///
/// Without a namespace, the rights must hold in all of them.
pub(crate) async fn lacking(
    client: &Client,
    needed: &[Permission],
    namespace: Option<&str>,
) -> anyhow::Result<Option<String>> {
    let mut asked = BTreeSet::new();
    for permission in needed {
        for verb in permission.verbs {
            asked.insert((
                permission.group.as_str(),
                permission.resource.as_str(),
                *verb,
            ));
        }
    }
    let reviews = asked.iter().map(|(group, resource, verb)| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            namespace: namespace.map(str::to_owned),
            group: Some((*group).to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            verb: Some((*verb).to_owned()),
            ..ResourceAttributes::default()
        };
        is_allowed(client, attributes)
    });
    let answers = try_join_all(reviews).await?;

    let mut refused: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for ((_, resource, verb), is_allowed) in asked.into_iter().zip(answers) {
        if !is_allowed {
            refused.entry(resource).or_default().push(verb);
        }
    }
    let parts = refused
        .iter()
        .map(|(resource, verbs)| format!("{resource} ({})", listed(verbs)));
    Ok(Some(listed(parts)).filter(|text| !text.is_empty()))
}

async fn is_allowed(client: &Client, attributes: ResourceAttributes) -> anyhow::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(attributes);
    let reviews = Api::all(client.clone());
    let reviewed = answer(reviews.create(&PostParams::default(), &review)).await?;
    Ok(reviewed.status.is_some_and(|status| status.allowed))
}
