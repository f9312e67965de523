//! One account in moto's server.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::wire::{Outcome, Refusal, flatten, from_xml, text};
use crate::{KEY, REGION};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Elb,
    Ec2,
    Acm,
    Iam,
}

impl Service {
    pub(crate) const ALL: [Self; 4] = [Self::Elb, Self::Ec2, Self::Acm, Self::Iam];

    /// As in a signature and in an IAM action.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Elb => "elasticloadbalancing",
            Self::Ec2 => "ec2",
            Self::Acm => "acm",
            Self::Iam => "iam",
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::Elb => "2015-12-01",
            Self::Ec2 => "2016-11-15",
            Self::Acm | Self::Iam => "2010-05-08",
        }
    }
}

pub(crate) fn is_read(action: &str) -> bool {
    action.starts_with("Describe") || action.starts_with("Get")
}

pub(crate) struct Moto {
    url: String,
    account: String,
    http: ureq::Agent,
    /// What AWS would say, and what moto says in its place.
    pub(crate) aliases: Vec<(String, String)>,
    /// moto is slow, and its answers change only with a write.
    answers: HashMap<(Service, String), Outcome>,
}

impl Moto {
    pub(crate) fn new(url: &str) -> Self {
        let alias = |kind: &str| (format!(":{kind}/net/"), format!(":{kind}/app/"));
        Self {
            url: url.to_owned(),
            account: fastrand::u64(100_000_000_000..1_000_000_000_000).to_string(),
            http: ureq::Agent::config_builder()
                .http_status_as_error(false)
                .proxy(None)
                .build()
                .into(),
            aliases: vec![alias("loadbalancer"), alias("listener")],
            answers: HashMap::new(),
        }
    }

    /// The result, without its envelope.
    pub(crate) fn call(&mut self, service: Service, action: &str, input: &Value) -> Outcome {
        let marker = if service == Service::Ec2 {
            ""
        } else {
            "member."
        };
        let aliased = |value: String| {
            self.aliases
                .iter()
                .fold(value, |it, (ours, motos)| it.replace(ours, motos))
        };
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", service.version())])
            .extend_pairs(
                flatten("", input, marker)
                    .into_iter()
                    .map(|(name, value)| (name, aliased(value))),
            )
            .finish();
        let key = (service, form);
        if let Some(answer) = self.answers.get(&key) {
            return answer.clone();
        }
        let answer = self.send(
            service,
            action,
            if service == Service::Acm {
                input.to_string()
            } else {
                key.1.clone()
            },
        );
        if is_read(action) {
            self.answers.insert(key, answer.clone());
        } else {
            let only_groups = action.contains("SecurityGroup");
            self.answers.retain(|(of, form), _| {
                *of != service
                    || (only_groups && service == Service::Ec2 && !form.contains("SecurityGroups"))
            });
        }
        answer
    }

    fn send(&self, service: Service, action: &str, body: String) -> Outcome {
        let broken = |error: &dyn std::fmt::Display| {
            Refusal::new("InternalFailure", format!("moto: {action}: {error}"))
        };
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential={KEY}/20260101/{REGION}/{}/aws4_request, SignedHeaders=host, Signature=0",
            service.name()
        );
        let request = self
            .http
            .post(&self.url)
            .header("authorization", scope)
            .header("x-moto-account-id", &self.account);
        let request = match service {
            Service::Acm => request
                .header("x-amz-target", format!("CertificateManager.{action}"))
                .content_type("application/x-amz-json-1.1"),
            _ => request.content_type("application/x-www-form-urlencoded"),
        };
        let mut response = request.send(body).map_err(|error| broken(&error))?;
        let reply = response
            .body_mut()
            .read_to_string()
            .map_err(|error| broken(&error))?;
        let reply = self
            .aliases
            .iter()
            .fold(reply, |it, (ours, motos)| it.replace(motos, ours));
        let mut reply = match service {
            Service::Acm => serde_json::from_str(&reply).map_err(|error| broken(&error))?,
            _ => from_xml(
                roxmltree::Document::parse(&reply)
                    .map_err(|error| broken(&error))?
                    .root_element(),
            ),
        };
        if !response.status().is_success() {
            let error = reply["Errors"].get("Error").or(reply.get("Error"));
            let (code, message) = error.map_or((&reply["__type"], &reply["message"]), |it| {
                (&it["Code"], &it["Message"])
            });
            return Err(Refusal::new(text(code), text(message)));
        }
        Ok(match service {
            Service::Ec2 | Service::Acm => reply,
            _ => Some(reply[format!("{action}Result")].take())
                .filter(Value::is_object)
                .unwrap_or(json!({})),
        })
    }
}
