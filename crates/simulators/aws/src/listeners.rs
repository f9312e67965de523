use std::time::Instant;

use serde_json::{Value, json};

use crate::Account;
use crate::moto::Service::{Acm, Elb, Iam};
use crate::reads::{BALANCER, GROUP, LISTENER, require_tags};
use crate::wire::{Outcome, Refusal, items, require, text};

impl Account {
    pub(crate) fn create_listener(&mut self, input: &Value) -> Outcome {
        require_tags(&input["Tags"])?;
        let settings = self.settings(&json!({BALANCER.0: input[BALANCER.0]}), input)?;
        let mut siblings = self.listeners()?;
        siblings.retain(|it| it[BALANCER.0] == input[BALANCER.0]);
        if let Some(twin) = siblings.iter().find(|it| it["Port"] == input["Port"]) {
            let is_same = ["Protocol", "DefaultActions"]
                .iter()
                .all(|name| twin[name] == input[name]);
            require(
                is_same,
                "DuplicateListener",
                "A listener already exists on this port",
            )?;
            return Ok(json!({"Listeners": [twin]}));
        }
        require(
            siblings.len() < 50,
            "TooManyListeners",
            "The quota for listeners has been reached",
        )?;
        let arn = self.moto.call(Elb, "CreateListener", input)?["Listeners"][0][LISTENER.0].take();
        self.overlay(&arn, settings);
        self.created.insert(text(&arn).to_owned(), Instant::now());
        Ok(json!({"Listeners": [self.get(&arn)?]}))
    }

    pub(crate) fn modify_listener(&mut self, input: &Value) -> Outcome {
        let (arn, listener) = (&input[LISTENER.0], self.get(&input[LISTENER.0])?);
        let settings = self.settings(&listener, input)?;
        self.moto.call(
            Elb,
            "ModifyListener",
            &json!({LISTENER.0: arn, "DefaultActions": settings["DefaultActions"]}),
        )?;
        if settings["Protocol"] != "TLS" {
            self.sni_certificates.remove(text(arn));
        }
        self.overlay(arn, settings);
        Ok(json!({"Listeners": [self.get(arn)?]}))
    }

    /// What `listener` has after `input`.
    fn settings(&mut self, listener: &Value, input: &Value) -> Outcome {
        let setting = |name: &str| input.get(name).unwrap_or(&listener[name]).clone();
        let (protocol, actions) = (setting("Protocol"), setting("DefaultActions"));
        let (balancer, group) = (
            self.get(&listener[BALANCER.0])?,
            self.get(&actions[0][GROUP.0])?,
        );
        let fits =
            group["Protocol"] == protocol || (protocol == "TLS" && group["Protocol"] == "TCP");
        require(
            fits,
            "IncompatibleProtocols",
            "The listener and the target group have incompatible protocols",
        )?;
        let is_free = items(&group["LoadBalancerArns"])
            .iter()
            .all(|other| *other == listener[BALANCER.0]);
        require(
            is_free,
            "TargetGroupAssociationLimit",
            "The target group is associated with another load balancer",
        )?;
        let (is_dual_stack, has_ipv6_targets) = (
            balancer["IpAddressType"] == "dualstack",
            group["IpAddressType"] == "ipv6",
        );
        let carries_udp = has_ipv6_targets && balancer["EnablePrefixForIpv6SourceNat"] == "on";
        let is_valid = if is_dual_stack {
            carries_udp || !text(&protocol).contains("UDP")
        } else {
            !has_ipv6_targets
        };
        require(
            is_valid,
            "InvalidConfigurationRequest",
            "The IP address types do not allow this listener",
        )?;

        let mut settings = json!({"Protocol": protocol, "DefaultActions": actions});
        for name in ["Certificates", "SslPolicy", "AlpnPolicy"] {
            require(
                protocol == "TLS" || input[name].is_null(),
                "ValidationError",
                format!("{name} needs the protocol TLS"),
            )?;
            settings[name] = if protocol == "TLS" {
                setting(name)
            } else {
                Value::Null
            };
        }
        if protocol == "TLS" {
            self.require_certificate(&settings["Certificates"])?;
        }
        Ok(settings)
    }

    fn require_certificate(&mut self, list: &Value) -> Outcome<String> {
        require(
            items(list).len() == 1,
            "ValidationError",
            "Exactly one certificate must be specified",
        )?;
        let arn = text(&list[0]["CertificateArn"]);
        let found = match arn.split_once(":server-certificate/") {
            Some((_, name)) => self.moto.call(
                Iam,
                "GetServerCertificate",
                &json!({"ServerCertificateName": name}),
            ),
            None => self
                .moto
                .call(Acm, "DescribeCertificate", &json!({"CertificateArn": arn})),
        };
        found.map(|_| arn.to_owned()).map_err(|_| {
            Refusal::new(
                "CertificateNotFound",
                format!("Certificate '{arn}' not found"),
            )
        })
    }

    pub(crate) fn certificates(&mut self, action: &str, input: &Value) -> Outcome {
        let (arn, listener) = (
            text(&input[LISTENER.0]).to_owned(),
            self.get(&input[LISTENER.0])?,
        );
        let (default, given) = (
            &listener["Certificates"][0]["CertificateArn"],
            &input["Certificates"],
        );
        if action.starts_with("Add") {
            let certificate = self.require_certificate(given)?;
            self.sni_certificates
                .entry(arn.clone())
                .or_default()
                .insert(certificate);
        } else if action.starts_with("Remove") {
            require(
                given[0]["CertificateArn"] != *default,
                "OperationNotPermitted",
                "The default certificate cannot be removed",
            )?;
            self.sni_certificates
                .entry(arn.clone())
                .or_default()
                .remove(text(&given[0]["CertificateArn"]));
            return Ok(json!({}));
        }
        let others = self
            .sni_certificates
            .get(&arn)
            .into_iter()
            .flatten()
            .map(|it| json!({"CertificateArn": it, "IsDefault": false}));
        Ok(
            json!({"Certificates": Vec::from_iter(others.chain([json!({"CertificateArn": default, "IsDefault": true})]))}),
        )
    }
}
