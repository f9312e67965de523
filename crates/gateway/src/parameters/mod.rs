//! `GatewayParameters`: patches for a Gateway's Service.

mod check;
mod definition;
mod limits;
mod patch;
mod strategic;

use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use trimtab_core::text::one_line;

pub(crate) use self::definition::GatewayParameters;
pub use self::definition::custom_resource_definition;
use self::limits::Budget;
use self::patch::Patch;
use crate::api::name_of;
use crate::refusal::{Reason, Refusal};

const LONGEST_FAULT: usize = 600;

impl GatewayParameters {
    /// Finds the faults that show without a Service to patch.
    pub(crate) fn check_form(&self) -> Result<(), Refusal> {
        self.for_each_patch(|_, _| Ok(()))
    }

    /// The Service is checked after each patch, so that the one at fault can be named.
    pub(crate) fn apply(&self, mut service: Service) -> Result<Service, Refusal> {
        let base = serde_json::json!(service);
        let mut patched: Value = base.clone();
        self.for_each_patch(|patch, budget| {
            patch.apply(&mut patched, budget)?;
            service = check::patched_service(&base, &patched)?;
            Ok(())
        })?;
        Ok(service)
    }

    fn for_each_patch(
        &self,
        mut action: impl FnMut(Patch, &mut Budget) -> Result<(), String>,
    ) -> Result<(), Refusal> {
        let mut budget = Budget::default();
        for (index, entry) in self.spec.patches().iter().enumerate() {
            let patch = Patch::parse(entry, &mut budget);
            if let Err(fault) = patch.and_then(|patch| action(patch, &mut budget)) {
                return Err(Reason::InvalidParameters.because(format!(
                    "spec.service.patches[{index}] of the GatewayParameters {}: {}",
                    name_of(&self.metadata),
                    one_line(&fault, LONGEST_FAULT)
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply(patches: Value) -> Result<Value, String> {
        let parameters = json!({"metadata": {}, "spec": {"service": {"patches": patches}}});
        let parameters: GatewayParameters = serde_json::from_value(parameters).unwrap();
        let service = json!({
            "metadata": {"labels": {"a": "1"}},
            "spec": {"ports": [{"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]},
        });
        match parameters.apply(serde_json::from_value(service).unwrap()) {
            Ok(service) => Ok(json!(service)),
            Err(refusal) => Err(refusal.message),
        }
    }

    fn operations(count: usize, operation: impl Fn(usize) -> Value) -> Value {
        json!({"type": "JSON", "patch": (0..count).map(operation).collect::<Value>()})
    }

    #[test]
    fn a_strategic_patch_merges_ports_and_obeys_directives() {
        let text = "metadata: {labels: {$patch: replace, b: '2'}}\r\n\
                    spec: {ports: [{port: 53, protocol: UDP, nodePort: 30053}]}";
        let service = apply(json!([{"patch": text}])).unwrap();
        assert_eq!(service["metadata"]["labels"], json!({"b": "2"}));
        let ports = json!([
            {"port": 53, "protocol": "TCP"},
            {"port": 53, "protocol": "UDP", "nodePort": 30053},
        ]);
        assert_eq!(service["spec"]["ports"], ports);
    }

    #[test]
    fn parameters_without_a_spec_have_no_patches() {
        let parameters: GatewayParameters = serde_json::from_str(r#"{"metadata": {}}"#).unwrap();
        assert!(parameters.spec.patches().is_empty());
    }

    #[test]
    fn each_limit_is_named() {
        let label = |_| json!({"op": "add", "path": "/metadata/labels/a", "value": "2"});
        let doubling = |n| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{n}")});
        let large = |bytes| json!({"patch": {"metadata": {"labels": {"a": "x".repeat(bytes)}}}});
        let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
        let aliases = format!("a: &a x\nb: [{}]", ["*a"; 9].join(", "));
        assert!(apply(json!([operations(256, label)])).is_ok());
        for (patches, part) in [
            (json!([operations(257, label)]), "256 operations"),
            (json!(vec![operations(130, label); 2]), "256 operations"),
            (json!([operations(20_000, label)]), "at most 65536 bytes"),
            (json!(vec![large(60_000); 3]), "131072 bytes"),
            (json!([operations(64, doubling)]), "131072 bytes"),
            (json!([{"patch": deep}]), "16 levels"),
            (json!([{"patch": aliases}]), "8 aliases"),
        ] {
            let message = apply(patches).unwrap_err();
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn what_kubernetes_could_not_read_is_refused() {
        let twice = json!({"op": "copy", "from": "/spec/ports/0", "path": "/spec/ports/-"});
        for (patch, part) in [
            (json!({"type": "JSON", "patch": [twice]}), "twice"),
            (json!({"patch": "spec: {afinity: 1}"}), "spec.afinity"),
            (json!({"patch": "spec: {clusterIPs: 1}"}), "wrong type"),
            (json!({"patch": "metadata: {uid: x}"}), "metadata.uid"),
        ] {
            let message = apply(json!([patch])).unwrap_err();
            assert!(message.contains(part), "{message}");
        }
    }
}
