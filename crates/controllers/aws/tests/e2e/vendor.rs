//! What the AWS Load Balancer Controller leaves for the Service `web` of the cluster `prod`.

use std::net::IpAddr;

use trimtab_simulator_aws::text;
use trimtab_testkit::{Manifest, Value, json, service, stand_in};

use crate::by_hand::merged;
use crate::cloud::TestContext;

pub const VENDOR_FINALIZER: &str = "service.k8s.aws/resources";

/// What differs from the vendor's defaults, as input of the calls that create each resource.
#[derive(Default)]
pub struct VendorSettings {
    pub nlb: Value,
    pub group: Value,
    pub listener: Value,
}

pub struct VendorNlb {
    pub nlb: Value,
    pub group: Value,
    pub own_security_group: String,
    /// The security group that all of the vendor's load balancers have.
    pub shared_security_group: String,
}

pub fn vendor_name(test: &TestContext, digits: &str) -> String {
    let namespace: String = test.namespace.replace('-', "").chars().take(8).collect();
    format!("k8s-{namespace}-web-{digits}")
}

pub fn vendor_tags(test: &TestContext) -> Value {
    json!([
        {"Key": "elbv2.k8s.aws/cluster", "Value": "prod"},
        {"Key": "service.k8s.aws/stack", "Value": format!("{}/web", test.namespace)},
        {"Key": "billing", "Value": "theirs"},
    ])
}

impl VendorNlb {
    pub fn add(test: &TestContext, settings: VendorSettings) -> Self {
        let cloud = &test.cloud;
        let tags = vendor_tags(test);
        let own = cloud.add_security_group(&vendor_name(test, "0000000000"), tags.clone());
        let shared_tags =
            json!([tags[0], {"Key": "elbv2.k8s.aws/resource", "Value": "backend-sg"}]);
        let shared = cloud.add_security_group("k8s-traffic-prod-0123456789", shared_tags);

        let nlb = json!({
            "Name": vendor_name(test, "1111111111"),
            "SecurityGroups": [own, shared],
            "Tags": tags,
        });
        let nlb = cloud.add_nlb(merged(nlb, settings.nlb));
        let group = json!({"Name": vendor_name(test, "2222222222"), "Tags": tags});
        let group = cloud.add_target_group(merged(group, settings.group));
        cloud.add_listener(
            &nlb,
            &group,
            merged(json!({"Tags": tags}), settings.listener),
        );
        Self {
            nlb,
            group,
            own_security_group: own,
            shared_security_group: shared,
        }
    }

    pub fn ip(&self) -> IpAddr {
        stand_in(text(&self.nlb["DNSName"]))
    }

    pub fn serve(&self, test: &TestContext, manifest: Manifest) {
        create_served(test, manifest, text(&self.nlb["DNSName"]));
    }
}

/// Creates `web` with the vendor's finalizer, and this hostname in its status.
pub fn create_served(test: &TestContext, Manifest(mut web): Manifest, hostname: &str) {
    web["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
    test.create(Manifest(web));
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}});
    test.cluster
        .kube
        .merge(&format!("{}/status", test.path("web")), &status);
}

pub fn serve_web(test: &TestContext) {
    VendorNlb::add(test, VendorSettings::default()).serve(test, service("web"));
}
