//! Leaves a Service and the cloud as GKE's controller does, with an ephemeral IP.

use trimtab_simulator_gcp::{NODE_TAG, PROJECT, Project, in_region, instance_name, link, zone};
use trimtab_testkit::migration::CLEANUP_FINALIZER;
use trimtab_testkit::{Manifest, Service, Value, json};

use crate::cloud::{TYPE, TestContext, global, internal, text};

pub fn serve_web(test: &TestContext) {
    serve(test, &test.create(internal("web")), "10.0.200.1");
}

pub fn served_by_gke(test: &TestContext, manifest: Manifest, ip: &str) -> Service {
    serve(test, &test.create(manifest.without_class()), ip)
}

fn serve(test: &TestContext, service: &Service, ip: &str) -> Service {
    let system = test.cluster.kube.get("/api/v1/namespaces/kube-system");
    let balancer = LoadBalancer {
        system_uid: text(&system.unwrap()["metadata"]["uid"]),
        namespace: &test.namespace,
        name: text(&service.0["metadata"]["name"]),
        uid: service.uid(),
        is_internal: service.annotation(TYPE).is_some(),
        ip,
    };
    test.cloud.api.with(|project| balancer.build(project));

    let finalizer = if balancer.is_internal {
        "gke.networking.io/l4-ilb-v2"
    } else {
        "gke.networking.io/l4-netlb-v3"
    };
    let annotations = json!({
        "service.kubernetes.io/backend-service": balancer.own_name(),
        "service.kubernetes.io/healthcheck": balancer.shared_name(),
    });
    let patch = json!({
        "metadata": {"finalizers": [finalizer, CLEANUP_FINALIZER], "annotations": annotations},
        "status": {"loadBalancer": {"ingress": [{"ip": ip}]}},
    });
    let status = format!("{}/status", test.path(&balancer.name));
    test.cluster.kube.acting_as("glbc").merge(&status, &patch);
    test.get(&balancer.name)
}

/// GKE's hash, computed apart from the controller's.
fn hash(text: &str) -> String {
    const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    let digit = |byte: &u8| char::from(DIGITS[usize::from(byte % 36)]);
    digest.as_ref()[..8].iter().map(digit).collect()
}

fn description(service: &str) -> String {
    let keys = json!({
        "networking.gke.io/service-name": service,
        "networking.gke.io/api-version": "ga",
    });
    keys.to_string()
}

pub fn firewall(description: String, port: &str, sources: &str) -> Value {
    json!({
        "description": description,
        "network": link(&global("networks/vpc")),
        "direction": "INGRESS",
        "targetTags": [NODE_TAG],
        "sourceRanges": [sources],
        "allowed": [{"IPProtocol": "tcp", "ports": [port]}],
    })
}

pub struct LoadBalancer<'a> {
    pub system_uid: String,
    pub namespace: &'a str,
    pub name: String,
    pub uid: &'a str,
    pub is_internal: bool,
    pub ip: &'a str,
}

impl LoadBalancer<'_> {
    pub fn own_name(&self) -> String {
        let Self {
            namespace, name, ..
        } = self;
        let cluster = hash(&self.system_uid);
        let suffix = hash(&format!("{cluster};{namespace};{name}"));
        format!("k8s2-{cluster}-{namespace}-{name}-{suffix}")
    }

    pub fn shared_name(&self) -> String {
        format!("k8s2-{}-l4-shared-hc", hash(&self.system_uid))
    }

    fn description(&self) -> String {
        description(&format!("{}/{}", self.namespace, self.name))
    }

    fn scheme(&self) -> &str {
        if self.is_internal {
            "INTERNAL"
        } else {
            "EXTERNAL"
        }
    }

    pub fn build(&self, project: &mut Project) {
        let name = self.own_name();
        let service = in_region(&format!("backendServices/{name}"));
        let fields = json!({
            "description": self.description(),
            "loadBalancingScheme": self.scheme(),
            "protocol": "TCP",
            "healthChecks": [self.add_check(project)],
            "backends": [self.add_group(project, 1), self.add_group(project, 2)],
        });
        project.put(&service, fields);

        let mut clients = firewall(self.description(), "18080", "0.0.0.0/0");
        clients["destinationRanges"] = json!([self.ip]);
        project.put(&global(&format!("firewalls/{name}")), clients);
        self.add_rule(project, &service);
    }

    /// Returns the backend for the group.
    fn add_group(&self, project: &mut Project, node: u16) -> Value {
        let groups = format!(
            "projects/{PROJECT}/zones/{}/networkEndpointGroups",
            zone(node)
        );
        let group = format!("{groups}/{}", self.own_name());
        let description = json!({
            "cluster-uid": self.system_uid,
            "namespace": self.namespace,
            "service-name": self.name,
            "port": "0",
        });
        let fields = json!({
            "description": description.to_string(),
            "networkEndpointType": "GCE_VM_IP",
            "network": link(&global("networks/vpc")),
            "subnetwork": link(&in_region("subnetworks/nodes")),
        });
        project.put(&group, fields);
        let endpoints = [(instance_name(node), None)];
        project.endpoints.insert(group.clone(), endpoints.into());
        json!({"group": link(&group), "balancingMode": "CONNECTION"})
    }

    /// Returns the link to the check.
    fn add_check(&self, project: &mut Project) -> String {
        let name = self.shared_name();
        let scope = if self.is_internal { global } else { in_region };
        let check = scope(&format!("healthChecks/{name}"));
        let fields = json!({
            "description": description(""),
            "type": "HTTP",
            "httpHealthCheck": {"port": 10256},
        });
        project.put(&check, fields);
        let probes = firewall(description(""), "10256", "35.191.0.0/16");
        project.put(&global(&format!("firewalls/{name}-fw")), probes);
        link(&check)
    }

    fn add_rule(&self, project: &mut Project, backend_service: &str) {
        let mut rule = json!({
            "description": self.description(),
            "IPAddress": self.ip,
            "IPProtocol": "TCP",
            "networkTier": "PREMIUM",
            "loadBalancingScheme": self.scheme(),
            "backendService": link(backend_service),
        });
        let name = if self.is_internal {
            rule["ports"] = json!(["18080"]);
            rule["subnetwork"] = json!(link(&in_region("subnetworks/nodes")));
            self.own_name().replace("k8s2-", "k8s2-tcp-")
        } else {
            rule["portRange"] = json!("18080-18443");
            format!("a{:.31}", self.uid.replace('-', ""))
        };
        project.put(&in_region(&format!("forwardingRules/{name}")), rule);
    }
}
