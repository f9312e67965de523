//! The ports on which the Nodes admit the NLBs.

use std::time::Duration;

use trimtab_simulator_aws::Service::Elb;
use trimtab_simulator_aws::{Account, Fault, text};
use trimtab_testkit::{
    Case, Cloud, Manifest, assert_mentions, cases, eventually, eventually_eq, json, service,
};

use crate::cloud::{Aws, TestContext, key};
use crate::pods::{ready, to_pods};

const AUTHORIZE: &str = "AuthorizeSecurityGroupIngress";
const REVOKE: &str = "RevokeSecurityGroupIngress";
const RANGES: &str = "loadBalancerSourceRanges";

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        only_the_ports_of_traffic_and_checks_are_admitted,
        a_port_opens_before_its_targets_and_closes_after_they_drain,
        a_drained_port_closes_although_pods_change_first,
        a_frozen_service_gets_its_new_port_too,
        many_services_at_once_share_a_few_ranges,
        the_rule_for_all_ports_narrows_once_every_listener_is_known,
        a_full_group_keeps_its_rule_for_all_ports,
        without_groups_the_nodes_admit_the_clients_and_the_checks,
        without_groups_a_rule_stays_until_its_last_service_goes,
    ]
}

/// The rules of the Nodes' group.
fn rules(test: &TestContext) -> Vec<String> {
    test.cloud.rules(&test.cloud.network.node_group)
}

/// What the Nodes admit from security groups, as `tcp/80`.
fn admitted(test: &TestContext) -> Vec<String> {
    let ports = |rule: &String| Some(rule.split_once(" from sg-")?.0.to_owned());
    rules(test).iter().filter_map(ports).collect()
}

fn set_pod_port(test: &TestContext, name: &str, port: u16) {
    let ports = json!([{"name": "tcp-18080", "port": port}]);
    test.apply_slice(name, ports, json!([ready(1)]));
}

fn provision_pods(test: &mut TestContext, manifest: Manifest, port: u16) {
    set_pod_port(test, text(&manifest.0["metadata"]["name"]), port);
    test.provision(manifest);
}

/// Leaves the Nodes' group as the releases that admitted all ports did.
fn admit_all_ports(test: &mut TestContext) {
    test.kill();
    let nodes = &test.cloud.network.node_group;
    test.cloud.api.with(|account: &mut Account| {
        let mut all = account.rules.iter();
        let mut rule = all.rfind(|rule| rule.group == *nodes).unwrap().clone();
        account.rules.retain(|rule| rule.group != *nodes);
        rule.protocol = "-1".to_owned();
        rule.ports = None;
        account.rules.push(rule);
    });
}

fn only_the_ports_of_traffic_and_checks_are_admitted(test: &mut TestContext) {
    provision_pods(test, to_pods("web"), 8080);
    let dns = test.provision(service("dns").ports(&["UDP/53"]));
    let udp = format!("udp/{}", dns.node_port(0));
    assert_eq!(admitted(test), ["tcp/10256", "tcp/8080", &udp]);

    test.remove("dns");
    test.await_resync();
    eventually_eq(|| admitted(test), ["tcp/8080"]);
    test.remove("web");
    test.assert_nothing_left();
}

fn a_port_opens_before_its_targets_and_closes_after_they_drain(test: &mut TestContext) {
    provision_pods(test, to_pods("web"), 8080);
    let ip = test.get("web").ip();
    test.cloud
        .api
        .with(|account| account.draining_time = Duration::from_secs(3600));
    let denied = format!("ec2:{AUTHORIZE}");
    test.cloud
        .api
        .with(|account| account.denied.insert(denied.clone()));
    set_pod_port(test, "web", 9090);
    assert_mentions(test.await_reason("web", "CloudError").message(), &[&denied]);
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080"]);

    test.cloud.api.with(|account| account.denied.clear());
    test.await_resync();
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.1:9090"]);
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(admitted(test), ["tcp/8080", "tcp/9090"]);

    // No event says that the target has drained.
    test.cloud
        .api
        .with(|account| account.draining_time = Duration::ZERO);
    eventually_eq(|| admitted(test), ["tcp/9090"]);
}

fn a_drained_port_closes_although_pods_change_first(test: &mut TestContext) {
    let set_draining_time = |test: &TestContext, time| {
        test.cloud.api.with(|account| account.draining_time = time);
    };
    provision_pods(test, to_pods("web"), 8080);
    let ip = test.get("web").ip();
    set_draining_time(test, Duration::from_hours(1));
    set_pod_port(test, "web", 9090);
    eventually_eq(|| test.cloud.targets(ip), ["10.0.2.1:9090"]);
    test.assert_at_rest();

    set_draining_time(test, Duration::ZERO);
    let ports = json!([{"name": "tcp-18080", "port": 9090}]);
    test.apply_slice("web", ports, json!([ready(1), ready(2)]));
    eventually_eq(|| admitted(test), ["tcp/9090"]);
}

fn a_frozen_service_gets_its_new_port_too(test: &mut TestContext) {
    provision_pods(test, to_pods("web"), 8080);
    test.annotate("web", &key("healthcheck-interval"), "never");
    let ip = test.await_reason("web", "InvalidConfiguration").ip();
    set_pod_port(test, "web", 9090);
    eventually(|| match test.cloud.targets(ip) {
        targets if targets.contains(&"10.0.2.1:9090".to_owned()) => Ok(()),
        targets => Err(format!("{targets:?}")),
    });
    assert_eq!(admitted(test), ["tcp/8080", "tcp/9090"]);
}

fn many_services_at_once_share_a_few_ranges(test: &mut TestContext) {
    let ports = [81, 83, 443, 5000, 5002, 8080, 8082, 9000];
    for port in ports {
        let name = format!("web-{port}");
        set_pod_port(test, &name, port);
        test.create(to_pods(&name));
    }
    // The first write is slow, so the others pile up behind it.
    let stale = Fault::StaleReads(Duration::from_secs(1));
    test.cloud.api.inject(AUTHORIZE, stale);
    test.start(&[]);
    for port in ports {
        test.await_reason(&format!("web-{port}"), "UpToDate");
    }
    let expected = [
        "tcp/443",
        "tcp/5000-5002",
        "tcp/8080-8082",
        "tcp/81-83",
        "tcp/9000",
    ];
    assert_eq!(admitted(test), expected);
    // Each Service has one write for its own group, and they share the rest.
    let shared = test.cloud.api.count(AUTHORIZE) - ports.len();
    assert!(shared < ports.len(), "{shared} writes to the Nodes' group");
    test.assert_at_rest();
    assert_eq!(admitted(test), expected);
}

fn the_rule_for_all_ports_narrows_once_every_listener_is_known(test: &mut TestContext) {
    provision_pods(test, to_pods("web"), 8080);
    provision_pods(test, to_pods("paused"), 9090);
    test.annotate("paused", "trimtab.dev/paused", "true");
    admit_all_ports(test);
    let nlb = test.cloud.nlb(test.get("web").ip());
    let group = test.cloud.add_target_group(json!({"Name": "by-hand"}));
    test.cloud.add_listener(&nlb, &group, json!({"Port": 443}));
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(admitted(test), ["-1/"]);

    let writes = test.cloud.writes();
    let by_hand = &test.cloud.listeners(test.get("web").ip())[0];
    let input = json!({"ListenerArn": by_hand["ListenerArn"]});
    test.cloud.call(Elb, "DeleteListener", input);
    test.await_resync();
    eventually_eq(|| admitted(test), ["tcp/8080", "tcp/9090"]);
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(test.cloud.api.writes()[writes..], [AUTHORIZE, REVOKE]);
}

fn a_full_group_keeps_its_rule_for_all_ports(test: &mut TestContext) {
    provision_pods(test, to_pods("web"), 8080);
    admit_all_ports(test);
    for port in 1..60 {
        test.cloud
            .add_rule(&test.cloud.network.node_group, port, "10.0.0.0/8");
    }
    let attempts = test.cloud.api.count(AUTHORIZE);
    test.start(&[]);
    eventually_eq(|| test.cloud.api.count(AUTHORIZE), attempts + 1);
    test.assert_at_rest();
    test.await_reason("web", "UpToDate");
    assert_eq!(admitted(test), ["-1/"]);
    test.cloud.assert_never_called(REVOKE);
}

fn without_groups(manifest: Manifest) -> Manifest {
    manifest.annotated(&key("disable-nlb-sg"), "true")
}

fn without_groups_the_nodes_admit_the_clients_and_the_checks(test: &mut TestContext) {
    let web = test.provision(without_groups(service("web")));
    let from = |range: &str| format!("tcp/{} from {range}", web.node_port(0));
    assert_eq!(rules(test), [from("0.0.0.0/0")]);
    assert_eq!(web.warnings(), "");

    test.edit("web", json!({"spec": {RANGES: ["192.0.2.0/24"]}}));
    let expected = ["10.0.0.0/24", "10.0.1.0/24", "192.0.2.0/24"];
    eventually_eq(|| rules(test), expected.map(from));
    test.assert_at_rest();

    test.cloud.add_rule(
        &test.cloud.network.node_group,
        web.node_port(0),
        "198.51.100.0/24",
    );
    test.await_resync();
    let refused = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(refused.message(), &["another rule", "could connect"]);
    test.remove("web");
    assert_eq!(rules(test), [from("198.51.100.0/24")]);

    let internal = without_groups(service("internal")).annotated(&key("scheme"), "internal");
    let port = test.provision(internal).node_port(0);
    assert!(rules(test).contains(&format!("tcp/{port} from 10.0.0.0/16")));
    assert_eq!(rules(test).len(), 2);
}

fn without_groups_a_rule_stays_until_its_last_service_goes(test: &mut TestContext) {
    for name in ["first", "second", "third"] {
        provision_pods(test, without_groups(to_pods(name)), 8080);
    }
    let expected = ["tcp/8080 from 10.0.0.0/24", "tcp/8080 from 10.0.1.0/24"];
    assert_eq!(rules(test), expected);
    test.assert_at_rest();
    test.remove("first");
    test.cloud.assert_never_called(REVOKE);

    // The pods see the NLB's address, so no rule can tell its clients apart.
    test.edit("second", json!({"spec": {RANGES: ["192.0.2.0/24"]}}));
    let refused = test.await_reason("second", "InvalidConfiguration");
    assert_mentions(refused.message(), &["could connect"]);
    test.delete("second");
    test.remove("third");
    test.remove("second");
    test.assert_nothing_left();
}
