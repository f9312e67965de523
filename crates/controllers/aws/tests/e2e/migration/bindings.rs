//! The part of the vendor's controller that fills target groups, and admits NLBs to the Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use trimtab_simulator_aws::Service::{Ec2, Elb};
use trimtab_simulator_aws::{instance_id, text};
use trimtab_testkit::{Kube, Service, Value, eventually, json};

use crate::cloud::Aws;

const FINALIZER: &str = "elbv2.k8s.aws/resources";
/// A binding is another loop's work, so it takes effect only well after its NLB has been changed.
const DELAY: Duration = Duration::from_millis(400);

pub struct Bindings {
    cloud: Arc<Aws>,
    kube: Kube,
    namespace: String,
    /// The security group that all of the vendor's NLBs have.
    pub shared_group: String,
    /// When each binding was made, by its UID.
    created: BTreeMap<String, Instant>,
    /// The UIDs of those whose finalizer has been put back once, as by a pending retry.
    retried: BTreeSet<String>,
    admitted_ports: BTreeSet<u64>,
}

pub fn collection(namespace: &str) -> String {
    format!("/apis/elbv2.k8s.aws/v1beta1/namespaces/{namespace}/targetgroupbindings")
}

fn define_kind(kube: &Kube, namespace: &str) {
    let name = "targetgroupbindings.elbv2.k8s.aws";
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "elbv2.k8s.aws",
            "scope": "Namespaced",
            "names": {"kind": "TargetGroupBinding", "plural": "targetgroupbindings"},
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
    eventually(|| {
        kube.apply(&path, &definition)
            .map_err(|error| error.to_string())
    });
    eventually(|| {
        kube.get(&collection(namespace))
            .ok_or("it is not served".to_owned())
    });
}

impl Bindings {
    pub fn new(cloud: &Arc<Aws>, kube: &Kube, namespace: &str) -> Self {
        define_kind(kube, namespace);
        let tags = json!([
            {"Key": "elbv2.k8s.aws/cluster", "Value": "prod"},
            {"Key": "elbv2.k8s.aws/resource", "Value": "backend-sg"},
        ]);
        Self {
            cloud: Arc::clone(cloud),
            kube: kube.clone(),
            namespace: namespace.to_owned(),
            shared_group: cloud.add_security_group("k8s-traffic-prod-0123456789", tags),
            created: BTreeMap::new(),
            retried: BTreeSet::new(),
            admitted_ports: BTreeSet::new(),
        }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", collection(&self.namespace))
    }

    pub fn ensure(&mut self, service: &Service, group: &Value) {
        if self.kube.get(&self.path(service.name())).is_some() {
            return;
        }
        let labels = json!({
            "service.k8s.aws/stack-namespace": self.namespace,
            "service.k8s.aws/stack-name": service.name(),
        });
        let binding = json!({
            "apiVersion": "elbv2.k8s.aws/v1beta1",
            "kind": "TargetGroupBinding",
            "metadata": {"name": service.name(), "labels": labels, "finalizers": [FINALIZER]},
            "spec": {"targetGroupARN": group["TargetGroupArn"], "nodePort": service.node_port(0)},
        });
        let created = self.kube.create(&collection(&self.namespace), &binding);
        let uid = text(&created["metadata"]["uid"]).to_owned();
        self.created.insert(uid, Instant::now());
    }

    pub fn delete(&mut self, service: &Service) {
        self.kube.delete(&self.path(service.name()));
        self.reconcile();
    }

    pub fn reconcile(&mut self) {
        let mut ports = BTreeSet::new();
        let mut fresh = Vec::new();
        for binding in self.kube.list(&collection(&self.namespace)) {
            let metadata = &binding["metadata"];
            let path = self.path(text(&metadata["name"]));
            let uid = text(&metadata["uid"]);
            if !metadata["deletionTimestamp"].is_null() {
                self.change_targets("DeregisterTargets", &binding);
                self.kube
                    .merge(&path, &json!({"metadata": {"finalizers": null}}));
                continue;
            }
            if metadata["finalizers"].is_null() && self.retried.insert(uid.to_owned()) {
                self.kube
                    .merge(&path, &json!({"metadata": {"finalizers": [FINALIZER]}}));
            }
            if self.created[uid].elapsed() < DELAY {
                continue;
            }
            ports.extend(binding["spec"]["nodePort"].as_u64());
            if binding["status"].is_null() {
                self.change_targets("RegisterTargets", &binding);
                fresh.push(path);
            }
        }
        self.admit(ports);
        for path in fresh {
            let status = json!({"status": {"observedGeneration": 1}});
            self.kube.merge(&format!("{path}/status"), &status);
        }
    }

    fn change_targets(&self, action: &str, binding: &Value) {
        let spec = &binding["spec"];
        let target = |node| json!({"Id": instance_id(node), "Port": spec["nodePort"]});
        let input =
            json!({"TargetGroupArn": spec["targetGroupARN"], "Targets": [target(1), target(2)]});
        self.cloud.call(Elb, action, input);
    }

    /// The Nodes admit the shared group only to the ports that a binding needs.
    fn admit(&mut self, ports: BTreeSet<u64>) {
        for port in ports.symmetric_difference(&self.admitted_ports) {
            let action = match ports.contains(port) {
                true => "AuthorizeSecurityGroupIngress",
                false => "RevokeSecurityGroupIngress",
            };
            let permission = json!({
                "IpProtocol": "tcp",
                "FromPort": port,
                "ToPort": port,
                "Groups": [{"GroupId": self.shared_group}],
            });
            let input =
                json!({"GroupId": self.cloud.network.node_group, "IpPermissions": [permission]});
            self.cloud.call(Ec2, action, input);
        }
        self.admitted_ports = ports;
    }
}
