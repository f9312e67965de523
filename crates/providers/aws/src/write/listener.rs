use aws_sdk_elasticloadbalancingv2::types::{Action, ActionTypeEnum, Certificate};
use tokio::time::Instant;
use trimtab_core::cloud::CloudError;

use super::tag_list;
use crate::Aws;
use crate::api::{not_visible, once_visible, send};
use crate::marks::Tags;
use crate::resource::{Listener, Spec, Tls};

fn certificate(arn: &str) -> Certificate {
    Certificate::builder().certificate_arn(arn).build()
}

/// The two calls that take these settings have the same setters, but share no type.
macro_rules! with_settings {
    ($request:expr, $listener:expr) => {{
        let tls = $listener.tls.as_ref();
        let forward = Action::builder()
            .r#type(ActionTypeEnum::Forward)
            .set_target_group_arn($listener.group.clone());
        $request
            .protocol($listener.transport.protocol())
            .default_actions(forward.build())
            .set_certificates(tls.map(|tls| vec![certificate(&tls.certificate)]))
            .set_ssl_policy(tls.map(|tls| tls.policy.clone()))
            .set_alpn_policy(tls.map(|tls| vec![tls.alpn.clone()]))
    }};
}

/// What those calls set of TLS.
fn without_extras(tls: &Option<Tls>) -> Option<Tls> {
    tls.clone().map(|tls| Tls {
        extra_certificates: Default::default(),
        ..tls
    })
}

impl Aws {
    pub(super) async fn create_listener(
        &self,
        desired: &Listener,
        tags: &Tags,
    ) -> Result<(String, Spec), CloudError> {
        let balancer = desired.balancer.as_deref().unwrap_or_default();
        let request = self
            .api
            .elb
            .create_listener()
            .load_balancer_arn(balancer)
            .port(desired.place.port.into());
        let reply = send!(
            self.api,
            "CreateListener",
            with_settings!(request.set_tags(tag_list(&tags.0)), desired)
        )
        .await?;
        let id = reply
            .listeners()
            .first()
            .and_then(|it| it.listener_arn())
            .unwrap_or_default();
        let is_listed = || async {
            let all = self.api.listeners(balancer, Instant::now()).await?;
            all.iter()
                .find(|it| it.listener_arn() == Some(id))
                .map(drop)
                .ok_or_else(|| not_visible("the listener"))
        };
        once_visible(is_listed).await?;
        Ok((
            id.to_owned(),
            Spec::Listener(Listener {
                tls: without_extras(&desired.tls),
                ..desired.clone()
            }),
        ))
    }

    pub(super) async fn update_listener(
        &self,
        id: &str,
        old: &Listener,
        new: &Listener,
    ) -> Result<(), CloudError> {
        let (api, elb) = (&self.api, &self.api.elb);
        if (old.transport, &old.group, without_extras(&old.tls))
            != (new.transport, &new.group, without_extras(&new.tls))
        {
            send!(
                api,
                "ModifyListener",
                with_settings!(elb.modify_listener().listener_arn(id), new)
            )
            .await?;
        }
        // Without TLS, AWS drops them by itself.
        let Some(Tls {
            extra_certificates: desired,
            certificate: default,
            ..
        }) = &new.tls
        else {
            return Ok(());
        };
        let present = old.tls.clone().unwrap_or_default().extra_certificates;
        for arn in desired.difference(&present) {
            send!(
                api,
                "AddListenerCertificates",
                elb.add_listener_certificates()
                    .listener_arn(id)
                    .certificates(certificate(arn))
            )
            .await?;
        }
        // The default certificate cannot be removed from the list.
        for arn in present.difference(desired).filter(|arn| *arn != default) {
            send!(
                api,
                "RemoveListenerCertificates",
                elb.remove_listener_certificates()
                    .listener_arn(id)
                    .certificates(certificate(arn))
            )
            .await?;
        }
        Ok(())
    }
}
