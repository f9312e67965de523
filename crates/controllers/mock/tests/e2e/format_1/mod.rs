//! An upgrade from release 0.1. The fixtures are what that release stored.

use std::fs;
use std::net::Ipv4Addr;

use trimtab_testkit::echo::ask_tcp;
use trimtab_testkit::{Case, Cloud, Service, TestContext, Value, cases, json};

use crate::cloud::Mock;
use crate::support::{await_answers, backend, restore};

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    // The fixtures have fixed node ports, so only one case can use them at a time.
    cases![Alone:
        an_upgrade_keeps_every_address_and_writes_nothing,
        a_service_whose_type_changed_before_the_upgrade_is_torn_down,
    ]
}

/// Puts the fixtures in place, with this case's namespace and addresses.
fn install(test: &TestContext<Mock>) -> Vec<Service> {
    let network_of = |ip: Ipv4Addr| {
        let [first, second, third, _] = ip.octets();
        format!("{first}.{second}.{third}.")
    };
    let adapted = |fixture: &str| {
        fixture
            .replace("shop", &test.namespace)
            .replace("127.0.10.", &network_of(test.cloud.pool))
            .replace("127.0.1.", &network_of(test.cluster.node_address(1)))
    };
    fs::write(&test.cloud.file, adapted(include_str!("state.json"))).unwrap();
    let services: Vec<Value> =
        serde_json::from_str(&adapted(include_str!("services.json"))).unwrap();
    for service in &services {
        restore(test, service);
    }
    services.into_iter().map(Service).collect()
}

fn an_upgrade_keeps_every_address_and_writes_nothing(test: &mut TestContext<Mock>) {
    let services = install(test);
    let stored = fs::read_to_string(&test.cloud.file).unwrap();
    test.start(&["--cluster-id=prod"]);
    test.assert_at_rest();
    assert_eq!(fs::read_to_string(&test.cloud.file).unwrap(), stored);

    let names = ["web", "local", "guest"];
    for (name, before) in names.iter().zip(&services) {
        let after = test.await_reason(name, "UpToDate");
        assert_eq!(after.ips(), before.ips());
        assert_eq!(after.message(), "the load balancer matches the Service");
    }
    let _backend = backend(test, &services[0], 1);
    await_answers(ask_tcp, (services[0].ip(), 18080), &["node-1"]);

    for name in names {
        test.remove(name);
    }
    let retained_address = "address-7";
    assert_eq!(test.cloud.resources(), [retained_address]);
    assert_eq!(test.cloud.ports(services[2].ip()), ["TCP/16443"]);
}

fn a_service_whose_type_changed_before_the_upgrade_is_torn_down(test: &mut TestContext<Mock>) {
    let services = install(test);
    test.edit("web", json!({"spec": {"type": "ClusterIP"}}));
    test.start(&["--cluster-id=prod"]);
    test.await_that("web", |web| web.finalizers().is_empty());
    assert_eq!(test.cloud.ports(services[0].ip()), [""; 0]);
    assert!(!test.cloud.resources().contains(&"address-1".to_owned()));
    assert_eq!(test.cloud.ports(services[1].ip()), ["TCP/18080"]);
}
