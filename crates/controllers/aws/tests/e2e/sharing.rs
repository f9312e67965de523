//! Several Services on one NLB.

use trimtab_simulator_aws::text;
use trimtab_testkit::{
    Case, Cloud, Manifest, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Aws, TestContext, key};

const NAMED: &str = "trimtab.dev/load-balancer";
const RANGES: &str = "loadBalancerSourceRanges";
const OWNERS_RULE: &str = "tcp/18080 from 0.0.0.0/0";

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        a_guest_is_admitted_by_rules_that_go_with_it,
        a_guests_ranges_are_refused_where_another_rule_admits_more,
        an_owner_that_names_its_nlb_keeps_its_rules_current,
        an_owner_and_its_guest_go_together,
        a_refused_service_pins_nothing,
        a_rule_lends_an_nlb_to_another_namespace,
        ranges_on_a_foreign_nlb_are_refused,
        an_nlb_named_by_its_arn_outlives_the_service,
    ]
}

fn owner() -> Manifest {
    service("owner").annotated(&key("name"), "edge")
}

fn guest() -> Manifest {
    service("guest")
        .ports(&["TCP/18443"])
        .annotated(NAMED, "edge")
}

fn a_guest_is_admitted_by_rules_that_go_with_it(test: &mut TestContext) {
    let ip = test.provision(owner()).ip();
    assert_eq!(test.provision(guest()).ip(), ip);
    assert_eq!(
        test.cloud.admitted(ip),
        [OWNERS_RULE, "tcp/18443 from 0.0.0.0/0"]
    );
    test.edit("guest", json!({"spec": {RANGES: ["192.0.2.0/24"]}}));
    let expected = [OWNERS_RULE, "tcp/18443 from 192.0.2.0/24"];
    eventually_eq(|| test.cloud.admitted(ip), expected);
    test.assert_at_rest();
    assert_eq!(test.cloud.admitted(ip), expected);

    test.remove("guest");
    assert_eq!(test.cloud.admitted(ip), [OWNERS_RULE]);
    test.remove("owner");
    test.assert_nothing_left();
}

fn a_guests_ranges_are_refused_where_another_rule_admits_more(test: &mut TestContext) {
    let extra = test.cloud.add_security_group("wide", json!([]));
    test.cloud.add_rule(&extra, 18443, "0.0.0.0/0");
    let ip = test
        .provision(owner().annotated(&key("extra-security-groups"), "wide"))
        .ip();
    test.create(guest().spec(RANGES, json!(["192.0.2.0/24"])));
    let guest = test.await_reason("guest", "InvalidConfiguration");
    assert_mentions(guest.message(), &["another rule", "could connect"]);
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
}

fn an_owner_that_names_its_nlb_keeps_its_rules_current(test: &mut TestContext) {
    let ip = test.provision(owner()).ip();
    let edit = json!({
        "metadata": {"annotations": {NAMED: "edge"}},
        "spec": {RANGES: ["192.0.2.0/24"]},
    });
    test.edit("owner", edit);
    eventually_eq(|| test.cloud.admitted(ip), ["tcp/18080 from 192.0.2.0/24"]);
    test.assert_at_rest();
}

fn an_owner_and_its_guest_go_together(test: &mut TestContext) {
    test.provision(owner());
    test.provision(guest());
    test.delete("owner");
    test.remove("guest");
    test.remove("owner");
    test.assert_nothing_left();
}

fn a_refused_service_pins_nothing(test: &mut TestContext) {
    test.start(&["--allow-borrow=ops=*"]);
    test.provision(owner());
    test.create(guest());
    let guest = test.await_reason("guest", "InvalidConfiguration");
    assert_mentions(guest.message(), &["--allow-borrow"]);
    test.remove("owner");
    test.assert_nothing_left();
}

fn a_rule_lends_an_nlb_to_another_namespace(test: &mut TestContext) {
    let ip = test.provision(owner()).ip();
    let other = test.add_namespace("other");
    test.in_namespace(&other, |test| {
        test.create(guest());
        let refused = test.await_reason("guest", "InvalidConfiguration");
        assert_mentions(refused.message(), &[&format!("{other}=edge")]);
        test.start(&[&format!("--allow-borrow={other}=edge")]);
        assert_eq!(test.await_reason("guest", "UpToDate").ip(), ip);

        // Without the rule, what is in use goes on serving.
        test.start(&[]);
        test.await_reason("guest", "InvalidConfiguration");
        test.assert_at_rest();
    });
    assert_eq!(test.cloud.ports(ip), ["TCP/18080", "TCP/18443"]);
    assert_eq!(
        test.cloud.admitted(ip),
        [OWNERS_RULE, "tcp/18443 from 0.0.0.0/0"]
    );
}

fn ranges_on_a_foreign_nlb_are_refused(test: &mut TestContext) {
    test.cloud.add_load_balancer("edge");
    test.start(&[]);
    test.create(guest().spec(RANGES, json!(["192.0.2.0/24"])));
    let guest = test.await_reason("guest", "InvalidConfiguration");
    assert_mentions(guest.message(), &[RANGES, "NLB edge", "could connect"]);
    assert_eq!(test.cloud.writes(), 0);
}

fn an_nlb_named_by_its_arn_outlives_the_service(test: &mut TestContext) {
    let ip = test.cloud.add_load_balancer("edge").unwrap();
    let arn = test.cloud.nlb(ip)["LoadBalancerArn"].clone();
    let web = test.provision(service("web").annotated(NAMED, text(&arn)));
    assert_eq!(web.ip(), ip);
    assert_eq!(web.annotation("trimtab.dev/load-balancer-id"), arn.as_str());
    test.remove("web");
    assert_eq!(test.cloud.nlb(ip)["LoadBalancerArn"], arn);
    assert_eq!(test.cloud.labels(ip), json!({}));
    test.assert_nothing_left();
}
