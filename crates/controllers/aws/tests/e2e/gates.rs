//! Readiness gates.

use trimtab_testkit::{Case, cases, eventually_eq, json};

use crate::cloud::{Aws, TestContext};
use crate::pods::{GatedPod, ready, set_pods, to_pods, unready};
use crate::vendor::{VendorNlb, VendorSettings, vendor_name};

const WEB_GATE: &str = "target-health.trimtab.dev/web";
const IN_LOAD_BALANCER: &str = "trimtab.dev/in-load-balancer";

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        a_gate_opens_when_the_target_is_healthy,
        a_vendors_gate_opens_only_for_the_group_that_it_names,
        a_pod_whose_gate_has_opened_stays_while_its_slice_lags,
    ]
    .chain(cases![Alone: the_gate_of_a_pod_in_another_namespace_opens])
}

fn a_gate_opens_when_the_target_is_healthy(test: &mut TestContext) {
    let gates = [WEB_GATE, "target-health.trimtab.dev/another"];
    let pod = GatedPod::create(test, &test.namespace, 1, &gates);
    set_pods(test, &[unready(1)]);
    test.cloud.set_failing(&["10.0.2.1"]);
    let ip = test.provision(to_pods("web")).ip();
    assert_eq!(test.cloud.targets(ip), [""; 0]);

    pod.start_containers(test);
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.1:8080"]);
    test.await_that("web", |web| {
        web.condition("BackendsHealthy", "message")
            .contains("none passes")
    });
    let opened = || gates.map(|gate| pod.opened(test, gate));
    assert_eq!(opened(), ["", ""]);
    test.cloud.set_failing(&[]);
    eventually_eq(opened, ["TargetHealthy", ""]);
}

/// An Ingress's group for the same Service has a name that differs only in its digits.
fn a_vendors_gate_opens_only_for_the_group_that_it_names(test: &mut TestContext) {
    let settings = VendorSettings {
        group: json!({"TargetType": "ip"}),
        ..VendorSettings::default()
    };
    VendorNlb::add(test, settings).serve(test, to_pods("web"));
    let gate = |digits| format!("target-health.elbv2.k8s.aws/{}", vendor_name(test, digits));
    let of_nlb = gate("2222222222");
    let of_ingress = gate("9999999999");
    let pod = GatedPod::create(test, &test.namespace, 1, &[&of_nlb, &of_ingress]);
    pod.start_containers(test);
    set_pods(test, &[unready(1)]);
    test.start(&[]);
    eventually_eq(|| pod.opened(test, &of_nlb), "TargetHealthy");
    test.assert_at_rest();
    assert_eq!(pod.opened(test, &of_ingress), "");
}

fn a_pod_whose_gate_has_opened_stays_while_its_slice_lags(test: &mut TestContext) {
    let pods = [1, 2].map(|host| GatedPod::create(test, &test.namespace, host, &[WEB_GATE]));
    for pod in &pods {
        pod.start_containers(test);
    }
    set_pods(test, &[unready(1), unready(2)]);
    let ip = test.provision(to_pods("web")).ip();
    for pod in &pods {
        eventually_eq(|| pod.opened(test, WEB_GATE), "TargetHealthy");
    }
    set_pods(test, &[ready(1), unready(2)]);
    test.assert_at_rest();
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080", "10.0.2.2:8080"]);
    test.cloud.assert_never_called("DeregisterTargets");
}

/// A Gateway's Service has such slices for a route from another namespace.
fn the_gate_of_a_pod_in_another_namespace_opens(test: &mut TestContext) {
    let other = test.add_namespace("routes");
    let mut endpoint = unready(1);
    endpoint["targetRef"]["namespace"] = json!(other);
    set_pods(test, &[endpoint]);
    let ip = test.provision(to_pods("web")).ip();
    let pod = GatedPod::create(test, &other, 1, &[WEB_GATE, IN_LOAD_BALANCER]);
    pod.start_containers(test);
    eventually_eq(|| pod.opened(test, WEB_GATE), "TargetHealthy");
    eventually_eq(|| pod.opened(test, IN_LOAD_BALANCER), "Healthy");
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080"]);
}
