//! The NLB: its scheme, name, subnets, addresses and attributes.

use std::net::IpAddr;

use trimtab_simulator_aws::Service::Ec2;
use trimtab_simulator_aws::{REGION, items, text};
use trimtab_testkit::{Case, Cloud, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Aws, TestContext, key};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        without_the_flag_the_default_is_internal_and_says_so,
        a_new_scheme_leaves_the_old_nlb_serving_for_a_while,
        a_new_scheme_is_refused_where_the_old_nlb_is_in_the_way,
        a_subnet_is_swapped_in_two_steps,
        elastic_ips_are_used_and_never_released,
        bad_references_are_named_before_any_write,
        attributes_are_set_and_taken_back,
        deletion_protection_keeps_traffic_going,
        an_edited_name_and_an_unhonoured_annotation_warn,
        dual_stack_is_turned_on_in_place,
    ]
}

fn subnets(test: &TestContext, ip: IpAddr) -> Vec<String> {
    let nlb = test.cloud.nlb(ip);
    let mut zones = items(&nlb["AvailabilityZones"]).to_vec();
    zones.sort_by_key(|zone| zone["ZoneName"].to_string());
    zones
        .iter()
        .map(|zone| text(&zone["SubnetId"]).to_owned())
        .collect()
}

fn without_the_flag_the_default_is_internal_and_says_so(test: &mut TestContext) {
    test.start_with(test.command(&["run"]).env_remove("TRIMTAB_DEFAULT_SCHEME"));
    test.create(service("old").annotated(&key("type"), "nlb"));
    assert_mentions(
        test.await_reason("old", "InvalidConfiguration").message(),
        &[&key("scheme")],
    );
    assert_eq!(test.cloud.writes(), 0);
    let web = test.provision(service("web"));
    assert_mentions(web.warnings(), &["internal", "--default-scheme"]);
    assert_eq!(test.cloud.nlb(web.ip())["Scheme"], "internal");
    assert_eq!(subnets(test, web.ip()), test.cloud.network.private);
}

fn a_new_scheme_leaves_the_old_nlb_serving_for_a_while(test: &mut TestContext) {
    test.start(&["--replaced-nlb-grace=1h"]);
    let old = test
        .provision(service("web").annotated(&key("scheme"), "internal"))
        .ip();
    let resources = test.cloud.resources().len();
    test.annotate("web", &key("scheme"), "Internet-Facing");
    let new = test
        .await_that("web", |web| web.ips().len() == 1 && web.ip() != old)
        .ip();
    test.assert_at_rest();
    assert_eq!(
        [old, new].map(|ip| test.cloud.ports(ip)),
        [["TCP/18080"]; 2]
    );
    assert_eq!(subnets(test, new), test.cloud.network.public);

    // The clock is in a tag, so it runs on over a restart.
    test.start(&["--replaced-nlb-grace=1s", "--resync=1h"]);
    eventually_eq(|| test.cloud.resources().len(), resources);
    assert!(test.cloud.nlb(old).is_null());
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [new]);
}

fn a_new_scheme_is_refused_where_the_old_nlb_is_in_the_way(test: &mut TestContext) {
    let address = test
        .cloud
        .call(Ec2, "AllocateAddress", json!({"Domain": "vpc"}));
    for (name, annotation, value, cause) in [
        ("named", "name", "edge", "both must exist"),
        (
            "protected",
            "attributes",
            "deletion_protection.enabled=true",
            "deletion protection",
        ),
        (
            "static",
            "eip-allocations",
            text(&address["allocationId"]),
            "no Elastic IPs",
        ),
    ] {
        let manifest = service(name).annotated(&key(annotation), value);
        let ip = test
            .provision(manifest.annotated(&key("subnets"), "public-a"))
            .ip();
        let writes = test.cloud.writes();
        test.annotate(name, &key("scheme"), "internal");
        let refused = test.await_reason(name, "InvalidConfiguration");
        assert_mentions(refused.message(), &[cause]);
        assert_eq!((refused.ips(), test.cloud.writes()), (vec![ip], writes));
    }
}

fn a_subnet_is_swapped_in_two_steps(test: &mut TestContext) {
    let (public, private) = (
        test.cloud.network.public.clone(),
        test.cloud.network.private.clone(),
    );
    let both = format!("public-a, {}", public[1]);
    let ip = test
        .provision(service("web").annotated(&key("subnets"), &both))
        .ip();
    test.annotate("web", &key("subnets"), "private-a,public-b");
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &["private-a", &public[0], "list neither", "then add"],
    );
    test.annotate("web", &key("subnets"), "public-b");
    eventually_eq(|| subnets(test, ip), [public[1].as_str()]);
    test.annotate("web", &key("subnets"), "private-a,public-b");
    eventually_eq(
        || subnets(test, ip),
        [private[0].as_str(), public[1].as_str()],
    );
}

fn elastic_ips_are_used_and_never_released(test: &mut TestContext) {
    let [first, second] = [(); 2].map(|()| {
        test.cloud
            .call(Ec2, "AllocateAddress", json!({"Domain": "vpc"}))
    });
    let list = format!(
        "{},{}",
        text(&first["allocationId"]),
        text(&second["publicIp"])
    );
    let manifest = |name| {
        service(name)
            .annotated("trimtab.dev/address", &list)
            .annotated(&key("subnets"), "public-b,public-a")
    };
    let web = test.provision(manifest("web"));
    let nlb = test.cloud.nlb(web.ip());
    let zone = items(&nlb["AvailabilityZones"])
        .iter()
        .find(|it| it["ZoneName"] == format!("{REGION}b"));
    assert_eq!(
        zone.unwrap()["LoadBalancerAddresses"][0]["AllocationId"],
        first["allocationId"]
    );
    assert_mentions(
        web.condition("ElasticIPs", "message"),
        &[text(&second["allocationId"])],
    );
    test.create(manifest("rival"));
    assert_mentions(
        test.await_reason("rival", "Conflict").message(),
        &["is in use"],
    );
    test.remove("web");
    test.await_reason("rival", "UpToDate");
}

fn bad_references_are_named_before_any_write(test: &mut TestContext) {
    test.start(&[]);
    let certificate = format!("arn:aws:acm:{REGION}:123456789012:certificate/absent");
    let long = "n".repeat(33);
    let inputs = [
        (
            "subnets",
            "publik-a",
            "DependencyNotReady",
            r#"names: "public-a""#,
        ),
        (
            "subnets",
            "public-a,private-a",
            "InvalidConfiguration",
            "one subnet for each zone",
        ),
        (
            "security-groups",
            "sg-absent",
            "DependencyNotReady",
            "sg-absent",
        ),
        (
            "ssl-cert",
            &certificate,
            "DependencyNotReady",
            "certificate/absent",
        ),
        ("name", &long, "InvalidConfiguration", "at most 32"),
        (
            "attributes",
            "cross_zone.enabled=true",
            "InvalidConfiguration",
            "load_balancing.cross_zone.enabled",
        ),
        (
            "private-ipv4-addresses",
            "10.0.2.7",
            "InvalidConfiguration",
            "trimtab.dev/ignore",
        ),
    ];
    for (index, (annotation, value, reason, part)) in inputs.into_iter().enumerate() {
        let name = format!("bad-{index}");
        test.create(service(&name).annotated(&key(annotation), value));
        assert_mentions(
            test.await_reason(&name, reason).message(),
            &[&key(annotation), part],
        );
    }
    assert_eq!(test.cloud.writes(), 0);
}

fn attributes_are_set_and_taken_back(test: &mut TestContext) {
    const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
    let manifest = service("web")
        .annotated(&key("cross-zone-load-balancing-enabled"), "True")
        .annotated(&key("additional-resource-tags"), "team=edge");
    let ip = test.provision(manifest).ip();
    let read = |test: &TestContext| {
        test.cloud.attributes("LoadBalancer", &test.cloud.nlb(ip))[CROSS_ZONE].clone()
    };
    assert_eq!(
        (read(test), test.cloud.labels(ip)["team"].clone()),
        (json!("true"), json!("edge"))
    );
    test.assert_at_rest();
    test.edit("web", json!({"metadata": {"annotations": null}}));
    eventually_eq(
        || (read(test), test.cloud.labels(ip)["team"].clone()),
        (json!("false"), json!(null)),
    );
}

fn deletion_protection_keeps_traffic_going(test: &mut TestContext) {
    let ip = test
        .provision(service("web").annotated(&key("attributes"), "deletion_protection.enabled=true"))
        .ip();
    test.delete("web");
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["deletion protection"],
    );
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    test.annotate("web", &key("attributes"), None);
    test.remove("web");
    test.assert_nothing_left();
}

fn an_edited_name_and_an_unhonoured_annotation_warn(test: &mut TestContext) {
    let ip = test
        .provision(service("web").annotated(&key("name"), "edge"))
        .ip();
    test.edit("web", json!({"metadata": {"annotations": {key("name"): "other", key("connection-idle-timeout"): "60"}}}));
    let web = test.await_that("web", |web| !web.warnings().is_empty());
    assert_mentions(
        web.warnings(),
        &["keeps the name edge", "tcp.idle_timeout.seconds"],
    );
    assert_eq!(
        (web.ips(), web.condition("Ready", "status")),
        (vec![ip], "True")
    );
    assert_eq!(test.cloud.nlb(ip)["LoadBalancerName"], "edge");
}

fn dual_stack_is_turned_on_in_place(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    test.annotate("web", &key("ip-address-type"), "dualstack");
    eventually_eq(|| test.cloud.nlb(ip)["IpAddressType"].clone(), "dualstack");
    eventually_eq(
        || test.cloud.admitted(ip),
        ["tcp/18080 from 0.0.0.0/0", "tcp/18080 from ::/0"],
    );
}
