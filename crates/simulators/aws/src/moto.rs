//! One account in moto's server.

use std::collections::HashMap;
use std::error::Error;

use serde_json::{Value, json};

use crate::settings::{KEY, REGION};
use crate::wire::{Outcome, Refusal, flatten, from_xml, text};

/// moto closes each connection, and a debug build is slow to clear the default buffers of the next.
const BUFFER_SIZE: usize = 8 * 1024;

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
                .input_buffer_size(BUFFER_SIZE)
                .output_buffer_size(BUFFER_SIZE)
                .max_response_header_size(BUFFER_SIZE)
                .build()
                .into(),
            aliases: vec![alias("loadbalancer"), alias("listener")],
            answers: HashMap::new(),
        }
    }

    /// Returns the result without its envelope.
    pub(crate) fn call(&mut self, service: Service, action: &str, input: &Value) -> Outcome {
        let key = (service, self.form(service, action, input));
        if let Some(answer) = self.answers.get(&key) {
            return answer.clone();
        }
        let body = match service {
            Service::Acm => input.to_string(),
            _ => key.1.clone(),
        };
        let answer = self.send(service, action, body);
        if is_read(action) {
            self.answers.insert(key, answer.clone());
        } else {
            self.forget_answers(service, action);
        }
        answer
    }

    fn form(&self, service: Service, action: &str, input: &Value) -> String {
        let marker = match service {
            Service::Ec2 => "",
            _ => "member.",
        };
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("Action", action);
        form.append_pair("Version", service.version());
        for (name, mut value) in flatten("", input, marker) {
            for (ours, motos) in &self.aliases {
                value = value.replace(ours, motos);
            }
            form.append_pair(&name, &value);
        }
        form.finish()
    }

    /// Forgets the answers that a write may have changed.
    fn forget_answers(&mut self, written: Service, action: &str) {
        let is_for_groups = written == Service::Ec2 && action.contains("SecurityGroup");
        self.answers.retain(|(service, form), _| {
            *service != written || (is_for_groups && !form.contains("SecurityGroups"))
        });
    }

    fn send(&self, service: Service, action: &str, body: String) -> Outcome {
        let (is_success, mut reply) = self
            .exchange(service, action, body)
            .map_err(|error| Refusal::new("InternalFailure", format!("moto: {action}: {error}")))?;
        if !is_success {
            return Err(match reply["Errors"].get("Error").or(reply.get("Error")) {
                Some(error) => Refusal::new(text(&error["Code"]), text(&error["Message"])),
                None => Refusal::new(text(&reply["__type"]), text(&reply["message"])),
            });
        }
        if matches!(service, Service::Ec2 | Service::Acm) {
            return Ok(reply);
        }
        let result = reply[format!("{action}Result")].take();
        Ok(if result.is_object() {
            result
        } else {
            json!({})
        })
    }

    /// Returns whether the call has succeeded, and its reply as JSON.
    fn exchange(
        &self,
        service: Service,
        action: &str,
        body: String,
    ) -> Result<(bool, Value), Box<dyn Error>> {
        let scope = format!("{KEY}/20260101/{REGION}/{}/aws4_request", service.name());
        let signature =
            format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        let request = self
            .http
            .post(&self.url)
            .header("authorization", signature)
            .header("x-moto-account-id", &self.account);
        let request = match service {
            Service::Acm => request
                .header("x-amz-target", format!("CertificateManager.{action}"))
                .content_type("application/x-amz-json-1.1"),
            _ => request.content_type("application/x-www-form-urlencoded"),
        };
        let mut response = request.send(body)?;
        let mut reply = response.body_mut().read_to_string()?;
        for (ours, motos) in &self.aliases {
            reply = reply.replace(motos, ours);
        }
        let reply = match service {
            Service::Acm => serde_json::from_str(&reply)?,
            _ => from_xml(roxmltree::Document::parse(&reply)?.root_element()),
        };
        Ok((response.status().is_success(), reply))
    }
}
