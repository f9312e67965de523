use tokio::time::Instant;
use trimtab_core::Mark;
use trimtab_core::cloud::{CloudError, ErrorKind};

use crate::Aws;
use crate::api::{not_visible, once_visible};
use crate::marks::{self, Tags};
use crate::resource::{Item, NodeRule, Rule, Rules, Spec};

impl Aws {
    pub(super) async fn create_security_group(
        &self,
        item: &Item,
        tags: &Tags,
        mark: &Mark,
    ) -> Result<(String, Spec), CloudError> {
        let is_shared = matches!(item.spec, Spec::BackendGroup);
        let find = || async {
            let all = self.api.security_groups(Instant::now()).await?;
            let group = all
                .iter()
                .find(|it| it.group_name == item.name && it.vpc_id == item.vpc);
            let group = group.ok_or_else(|| not_visible(&item.name))?;
            if group.tag_set.is_shared_by(&mark.owner.cluster)
                || group.tag_set.retention_for(&mark.owner).is_some()
            {
                return Ok(group.group_id.clone());
            }
            Err(CloudError::new(
                ErrorKind::Rejected,
                format!(
                    "{} has the name {} and is not trimtab's: delete it",
                    group.group_id, item.name
                ),
            ))
        };
        let spec = if is_shared {
            Spec::BackendGroup
        } else {
            Spec::SecurityGroup(Rules::new())
        };
        // Another pass may have made the shared one while this one waited its turn.
        if is_shared && let Ok(id) = find().await {
            return Ok((id, spec));
        }
        self.api
            .create_security_group(&item.vpc, &item.name, &tags.0)
            .await?;
        Ok((once_visible(find).await?, spec))
    }

    /// New rules come first, so that a client that both admit is never shut out.
    pub(super) async fn update_rules(
        &self,
        id: &str,
        old: &Rules,
        new: &Rules,
    ) -> Result<(), CloudError> {
        let (added, removed) = (
            Vec::from_iter(new.difference(old)),
            Vec::from_iter(old.difference(new)),
        );
        match self.api.authorize(id, &added, None).await {
            // Both sets do not fit into the group, and the old one may be the wider.
            Err(error) if error.kind() == ErrorKind::Quota && added.len() <= removed.len() => {
                self.api.revoke(id, &removed).await?;
                self.api.authorize(id, &added, None).await
            }
            Err(error) => Err(error),
            Ok(()) => self.api.revoke(id, &removed).await,
        }
    }

    pub(super) async fn create_node_rule(
        &self,
        desired: &NodeRule,
        mark: &Mark,
    ) -> Result<(), CloudError> {
        let (rule, description) = (desired.rule(), marks::node_rule(&mark.owner.cluster));
        let find = || async {
            let all = self.api.security_groups(Instant::now()).await?;
            let mut rules = all
                .iter()
                .filter(|group| group.group_id == desired.group)
                .flat_map(Rule::all_of);
            rules
                .find(|found| *found == (rule.clone(), &description))
                .map(drop)
                .ok_or_else(|| not_visible("the rule"))
        };
        if find().await.is_ok() {
            return Ok(());
        }
        self.api
            .authorize(&desired.group, &[&rule], Some(&description))
            .await?;
        once_visible(find).await
    }
}
