//! A namespace cannot harm another.

use super::FINALIZER;
use crate::{Case, Cloud, Manifest, Service, TestContext, assert_mentions, cases, json, service};

const LOAD_BALANCER: &str = "trimtab.dev/load-balancer";
const ADDRESS: &str = "trimtab.dev/address";
/// The Service that the other namespace tries to harm. No message there may hold this name.
const VICTIM: &str = "payroll";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        another_namespace_can_neither_use_nor_see_nor_hold_an_address,
        a_retained_address_is_not_for_another_namespace,
        a_copy_in_another_namespace_touches_nothing,
    ]
}

/// The annotation, and its value, by which a Service would ask for the address of another.
fn reference_to(service: &Service) -> (&'static str, String) {
    let outputs = service.0["metadata"]["annotations"].as_object();
    let id = outputs
        .into_iter()
        .flatten()
        .find(|(key, _)| key.ends_with("load-balancer-id") || key.ends_with("loadbalancer-id"));
    match id {
        Some((_, id)) => (LOAD_BALANCER, id.as_str().unwrap().to_owned()),
        None => (ADDRESS, service.ip().to_string()),
    }
}

/// Creates a Service with a reference, and returns the message with which it is refused.
#[track_caller]
fn refusal<C: Cloud>(test: &TestContext<C>, name: &str, key: &str, value: &str) -> String {
    test.create(service(name).ports(&["TCP/18443"]).annotated(key, value));
    let judged = test.await_that(name, |service| {
        !matches!(service.condition("Ready", "reason"), "" | "Updating")
    });
    let message = judged.message();
    assert_eq!(judged.condition("Ready", "status"), "False", "{message}");
    assert!(judged.ips().is_empty(), "{message}");
    let revealed = message.replace(value, "");
    assert!(!revealed.contains(VICTIM), "{message}");
    assert!(!revealed.contains("nearest names"), "{message}");
    message.to_owned()
}

fn another_namespace_can_neither_use_nor_see_nor_hold_an_address<C: Cloud>(
    test: &mut TestContext<C>,
) {
    let victim = test.provision(service(VICTIM));
    let (key, target) = reference_to(&victim);
    test.assert_at_rest();
    let writes = test.cloud.writes();

    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        let message = refusal(test, "exact", key, &target);
        if !message.contains("has nothing that") {
            assert_mentions(&message, &["may not use", "--allow-borrow"]);
        }
        refusal(test, "guess", key, "payrol");
    });
    assert_eq!(test.cloud.writes(), writes);
    assert_eq!(test.cloud.ports(victim.ip()), ["TCP/18080"]);

    // The refused Service still names the address, and must not keep it from going.
    test.remove(VICTIM);
    test.assert_nothing_left();
}

fn a_retained_address_is_not_for_another_namespace<C: Cloud>(test: &mut TestContext<C>) {
    let retaining = service(VICTIM).annotated("trimtab.dev/deletion-policy", "Retain");
    let victim = test.provision(retaining);
    let (key, target) = reference_to(&victim);
    test.remove(VICTIM);

    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        refusal(test, "exact", key, &target);
        assert_ne!(test.provision(service(VICTIM)).ip(), victim.ip());
    });
    assert_eq!(test.provision(service(VICTIM)).ip(), victim.ip());
}

fn a_copy_in_another_namespace_touches_nothing<C: Cloud>(test: &mut TestContext<C>) {
    let victim = test.provision(service(VICTIM));
    test.assert_at_rest();
    let resources = test.cloud.resources();
    let Manifest(mut copy) = service(VICTIM);
    copy["metadata"]["annotations"] = victim.0["metadata"]["annotations"].clone();
    copy["metadata"]["finalizers"] = json!([FINALIZER]);

    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.create(Manifest(copy));
        let copy = test.await_that(VICTIM, |service| {
            !matches!(service.condition("Ready", "reason"), "" | "Updating")
        });
        assert!(!copy.ips().contains(&victim.ip()));
        test.remove(VICTIM);
    });
    test.await_resync();
    assert_eq!(test.cloud.resources(), resources);
    assert_eq!(
        test.await_ports(VICTIM, &["TCP/18080"]).ips(),
        [victim.ip()]
    );
}
