//! What a Service may borrow, and what borrowing does to the owner.

use trimtab_testkit::{Case, Cloud, Manifest, TestContext, assert_mentions, cases, service};

use crate::cloud::Mock;

const ADDRESS: &str = "trimtab.dev/address";
const LOAD_BALANCER: &str = "trimtab.dev/load-balancer";
const POOL: &str = "trimtab.dev/pool";

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        what_another_namespace_has_is_refused_and_never_suggested,
        a_refused_service_pins_nothing,
        an_owner_and_its_guests_that_go_together_leave_nothing,
        rules_cover_pools,
        a_loan_that_is_no_longer_allowed_keeps_serving,
    ]
}

fn guest(name: &str, key: &str, value: &str) -> Manifest {
    service(name).ports(&["TCP/18443"]).annotated(key, value)
}

fn what_another_namespace_has_is_refused_and_never_suggested(test: &mut TestContext<Mock>) {
    let ip = test.provision(service("payroll")).ip();
    let name = format!("{}.payroll", test.namespace);
    let resources = test.cloud.resources();

    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        for (key, target) in [
            (LOAD_BALANCER, name.clone()),
            (ADDRESS, name.clone()),
            (POOL, format!("{name}-nodes")),
        ] {
            test.create(guest("exact", key, &target));
            let exact = test.await_reason("exact", "InvalidConfiguration");
            assert_mentions(exact.message(), &[key, "may not use", "--allow-borrow"]);
            test.create(guest("guess", key, &target.replace("payroll", "payrol1")));
            let guess = test.await_reason("guess", "DependencyNotReady");
            assert!(!guess.message().contains("payroll"), "{}", guess.message());
            test.remove("exact");
            test.remove("guess");
        }
    });
    assert_eq!(test.cloud.resources(), resources);
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
}

fn a_refused_service_pins_nothing(test: &mut TestContext<Mock>) {
    test.start(&["--allow-borrow=nobody=nothing"]);
    test.provision(service("web"));
    let name = format!("{}.web", test.namespace);
    test.create(guest("refused", LOAD_BALANCER, &name));
    test.await_reason("refused", "InvalidConfiguration");
    test.remove("web");
    test.assert_nothing_left();
}

fn an_owner_and_its_guests_that_go_together_leave_nothing(test: &mut TestContext<Mock>) {
    test.provision(service("web"));
    let name = format!("{}.web", test.namespace);
    test.provision(guest("on-its-ip", LOAD_BALANCER, &name));
    test.provision(guest("on-its-pool", POOL, &format!("{name}-nodes")));
    let services = ["web", "on-its-ip", "on-its-pool"];
    for name in services {
        test.delete(name);
    }
    for name in services {
        test.remove(name);
    }
    test.assert_nothing_left();
}

fn rules_cover_pools(test: &mut TestContext<Mock>) {
    test.cloud.add_pool("blue");
    test.cloud.add_pool("green");
    test.start(&["--allow-borrow=case-*=blue"]);
    test.provision(guest("allowed", POOL, "blue"));
    test.create(guest("refused", POOL, "green"));
    let refused = test.await_reason("refused", "InvalidConfiguration");
    assert_mentions(refused.message(), &["may not use", "green"]);
}

fn a_loan_that_is_no_longer_allowed_keeps_serving(test: &mut TestContext<Mock>) {
    test.start(&["--allow-borrow=*=*"]);
    let ip = test.provision(service("web")).ip();
    let name = format!("{}.web", test.namespace);

    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.provision(guest("guest", LOAD_BALANCER, &name));
        test.start(&[]);
        test.await_reason("guest", "InvalidConfiguration");
        test.assert_at_rest();
        assert_eq!(test.get("guest").ips(), [ip]);
        assert_eq!(test.cloud.ports(ip), ["TCP/18080", "TCP/18443"]);
        test.remove("guest");
    });
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
}
