//! `ClientTLSPolicy` objects, on the Network Security API.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use trimtab_core::cloud::CloudError;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{
    Cache, ClusterId, Context, Custom, Mark, Marking, ObjectName, Owner, OwnerKind, Problem,
    Problems, Registration, Triggers,
};

use super::adoptions::{Adoptions, User};
use super::binding::{Binding, Fields, ObjectContext, Remote, Settings, registration};
use super::specs::backend_service::BackendServiceSpec;
use super::specs::policy::{ClientTLSPolicy, PolicyStatus, Tls};
use super::stores::Stores;
use crate::api::compute::Object;
use crate::backend_services::marking_in;
use crate::cloud::Gcp;
use crate::marks::{self, Description, Labels};
use crate::names::{LONGEST_NAME, Path};

const OWNER_KIND: OwnerKind = OwnerKind::new("clienttlspolicy");
/// The mark's label has room only for a digest, so numbered labels of this prefix name the owner.
const OWNER_LABEL: &str = "trimtab-owner-";
const MANAGED_FIELDS: [&str; 5] = [
    "labels",
    "description",
    "sni",
    "clientCertificate",
    "serverValidationCa",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Policy {
    tls: Tls,
    /// The object that the labels name. Format 1 named none.
    owner: Option<ObjectName>,
    labels: Labels,
}

impl Settings for Policy {
    const NOUN: &'static str = "policy";

    type Status = PolicyStatus;

    /// Every field is managed, since one that the spec leaves out is cleared.
    fn add_fields(&self, fields: &mut Fields) {
        for (name, value) in values(&self.tls) {
            fields.add(name, &Some(value));
        }
        let description = self.tls.description.clone().unwrap_or_default();
        fields.add("description", &Some(description));
        fields.add("owner", &self.owner.as_ref().map(ObjectName::to_string));
    }
}

/// The fields that decide how a connection is secured. Each is empty if it is not set.
fn values(tls: &Tls) -> [(&'static str, String); 3] {
    let authorities = tls.server_validation_ca.iter().flatten();
    [
        ("sni", tls.sni.clone().unwrap_or_default()),
        ("clientCertificate", listed(&tls.client_certificate)),
        ("serverValidationCa", listed(authorities)),
    ]
}

/// A label's value takes no dot or slash, and an object's name has no underscore.
fn owner_labels(owner: &ObjectName) -> Labels {
    let text = owner.to_string().replace(['/', '.'], "_");
    let mut labels = Labels::new();
    for (index, chunk) in text.as_bytes().chunks(LONGEST_NAME).enumerate() {
        let value = String::from_utf8_lossy(chunk).into_owned();
        labels.insert(format!("{OWNER_LABEL}{index}"), value);
    }
    labels
}

fn labelled_owner(labels: &Labels) -> Option<ObjectName> {
    let chunks = (0..).map_while(|index| labels.get(&format!("{OWNER_LABEL}{index}")));
    let text: String = chunks.map(String::as_str).collect();
    let (namespace, name) = text.split_once('_')?;
    Some(ObjectName::new(namespace, name.replace('_', ".")))
}

#[derive(Deserialize)]
struct Stored {
    name: Path,
    #[serde(default)]
    labels: Labels,
    #[serde(flatten)]
    tls: Tls,
    #[serde(flatten)]
    times: PolicyStatus,
}

impl Stored {
    /// The labelled owner counts only if it has the mark's digest in `cluster`.
    fn into_remote(self, cluster: Option<&ClusterId>) -> Remote<Policy> {
        let labelled = labelled_owner(&self.labels);
        let mut marking = marks::read(&Description::default(), &self.labels);
        if let Marking::Object { digest, owner, .. } = &mut marking
            && let (Some(cluster), Some(object)) = (cluster, &labelled)
        {
            let claimed = Owner {
                cluster: cluster.clone(),
                kind: OWNER_KIND,
                object: object.clone(),
            };
            *owner = Some(claimed).filter(|claimed| claimed.digest() == *digest);
        }
        Remote {
            path: self.name,
            settings: Policy {
                tls: self.tls,
                owner: labelled,
                labels: self.labels,
            },
            marking,
            status: Some(self.times),
        }
    }
}

#[derive(Serialize)]
struct Write<'a> {
    labels: Labels,
    #[serde(flatten)]
    tls: &'a Tls,
}

impl<'a> Write<'a> {
    fn new(old_labels: &Labels, tls: &'a Tls, mark: Option<&Mark>) -> Self {
        let mut labels = marks::labels(old_labels, &Labels::new(), &Description::default(), mark);
        labels.retain(|key, _| !key.starts_with(OWNER_LABEL));
        if let Some(mark) = mark {
            labels.extend(owner_labels(&mark.owner.object));
        }
        Self { labels, tls }
    }
}

pub(super) struct Policies {
    pub(super) gcp: Arc<Gcp>,
    pub(super) stores: Stores,
}

impl Policies {
    async fn read_back(&self, path: &Path) -> Result<Remote<Policy>, CloudError> {
        let stored: Stored = self.gcp.security.read(path).await?;
        Ok(Remote {
            path: path.clone(),
            ..stored.into_remote(None)
        })
    }
}

#[async_trait]
impl Binding for Policies {
    const REGISTRATION: &'static Registration =
        &registration("ClientTLSPolicy", OWNER_KIND, "the policy matches the spec");
    const NAME_RULE: &'static str = "letters, digits, - and _";

    type Kind = ClientTLSPolicy;
    type Settings = Policy;

    fn cache(&self) -> &Arc<Cache<Custom<ClientTLSPolicy>>> {
        &self.stores.policies
    }

    fn subscribe(&self, triggers: &Triggers) {
        self.stores
            .wake_targets(BackendServiceSpec::client_tls_policy, triggers);
    }

    /// The CRD's patterns have ruled out every other character.
    fn is_valid_name(name: &str) -> bool {
        name.len() <= LONGEST_NAME
            && !name.contains('.')
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
    }

    async fn read(
        &self,
        cluster: &ClusterId,
        path: &Path,
    ) -> Result<Option<Remote<Policy>>, CloudError> {
        let stored: Option<Stored> = self.gcp.security.get(path).await?;
        // The API may name the project by its number, and the planner matches by path.
        Ok(stored.map(|stored| Remote {
            path: path.clone(),
            ..stored.into_remote(Some(cluster))
        }))
    }

    /// The API lists one location at a time.
    async fn list(
        &self,
        cluster: &ClusterId,
        project: &str,
    ) -> Result<Vec<Remote<Policy>>, CloudError> {
        let mut locations = vec!["global"];
        locations.extend(self.gcp.site().ok().map(|site| site.region.as_str()));
        let mut all = Vec::new();
        for location in locations {
            let parent = format!("projects/{project}/locations/{location}/clientTlsPolicies");
            let listed: Vec<Stored> = self.gcp.security.list(&Path::of(&parent)).await?;
            for stored in listed {
                all.push(stored.into_remote(Some(cluster)));
            }
        }
        Ok(all)
    }

    async fn desire(
        &self,
        context: &ObjectContext<'_, Self>,
        _: Option<&Remote<Policy>>,
    ) -> Result<Policy, Problems> {
        Ok(Policy {
            tls: context.object.spec.tls.clone(),
            owner: Some(context.owner.object.clone()),
            labels: Labels::new(),
        })
    }

    /// A take-over must weaken nothing, and the next write would clear what the spec leaves out.
    async fn check_adoption(
        &self,
        context: &ObjectContext<'_, Self>,
        adoptions: &Adoptions,
        existing: &Remote<Policy>,
    ) -> Result<(), Problems> {
        // This comes first, so that no message shows the settings of another namespace's policy.
        adoptions
            .check_users(context, &existing.path, User::has_policy)
            .await?;

        let given = values(&context.object.spec.tls);
        let mut problems = Problems::default();
        for ((field, old), (_, new)) in values(&existing.settings.tls).into_iter().zip(given) {
            if new.is_empty() && !old.is_empty() {
                problems.push(Problem::invalid(format!(
                    "{field} is {} in the cloud, and adopting the policy would clear it: add it \
                     to the spec",
                    quoted(&old)
                )));
            }
        }
        problems.or(())
    }

    /// The API would delete a policy that is in use.
    async fn users(
        &self,
        context: &Context<'_, ()>,
        path: &Path,
    ) -> Result<Vec<String>, CloudError> {
        let name = &context.owner.object;
        let mut users = self
            .stores
            .referrers(name, BackendServiceSpec::client_tls_policy);
        if !users.is_empty() {
            return Ok(users);
        }
        let project = path.part("projects").unwrap_or_default();
        let collection = Path::of(&format!("projects/{project}/global/backendServices"));
        for user in self.gcp.api.list::<Object<User>>(&collection).await? {
            if user.spec.has_policy(path) {
                let name = quoted(user.metadata.self_link.name());
                let marking = marking_in(&user.metadata.description);
                let description = format!("the backend service {name}");
                users.push(context.describe("a backend service", &description, &marking));
            }
        }
        Ok(users)
    }

    async fn create(
        &self,
        desired: &Remote<Policy>,
        mark: &Mark,
    ) -> Result<Remote<Policy>, CloudError> {
        let body = Write::new(&Labels::new(), &desired.settings.tls, Some(mark));
        self.gcp.security.create(&desired.path, &body).await?;
        self.read_back(&desired.path).await
    }

    async fn update(
        &self,
        existing: &Remote<Policy>,
        desired: &Policy,
        mark: Option<&Mark>,
    ) -> Result<Remote<Policy>, CloudError> {
        let path = &existing.path;
        let body = Write::new(&existing.settings.labels, &desired.tls, mark);
        self.gcp
            .security
            .patch(path, &MANAGED_FIELDS, &body)
            .await?;
        self.read_back(path).await
    }

    async fn delete(&self, path: &Path) -> Result<(), CloudError> {
        self.gcp.security.delete(path).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_fits_into_labels() {
        let owner = ObjectName::new("n".repeat(63), format!("{}b", "a.".repeat(126)));
        let labels = owner_labels(&owner);
        assert!(labels.values().all(|value| value.len() <= 63));
        assert_eq!(labelled_owner(&labels), Some(owner));
    }
}
