//! NLBs that the AWS Load Balancer Controller made.

use trimtab_simulator_aws::Service::{Ec2, Elb};
use trimtab_simulator_aws::{Account, text};
use trimtab_testkit::{
    Case, Cloud, Manifest, Outcome, assert_mentions, cases, eventually_eq, json, service,
};

use crate::cloud::{Aws, TestContext, key};
use crate::pods::{ready, set_pods, to_pods};
use crate::vendor::{
    VENDOR_FINALIZER, VendorNlb, VendorSettings, create_served, vendor_name, vendor_tags,
};

const NAMED: &str = "trimtab.dev/load-balancer";
const TLS_1_3: &str = "ELBSecurityPolicy-TLS13-1-2-2021-06";

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        the_vendors_nlb_is_adopted_and_cleaned_up_later,
        what_the_service_does_not_state_is_kept_until_it_does,
        groups_and_ranges_that_the_service_does_not_state_are_kept,
        another_clusters_target_stays,
        an_unknown_target_stays_until_it_fails,
        what_already_holds_is_accepted,
        a_recreated_service_adopts_by_the_clusters_name,
        another_clusters_nlb_is_left_alone,
        a_guest_never_comes_to_own_its_namesakes_nlb,
        a_guest_cannot_claim_its_host_by_an_edit,
        a_restore_from_before_the_take_over_is_a_conflict,
        the_vendors_names_of_another_namespace_are_not_revealed,
        an_address_that_cannot_be_adopted_is_a_conflict,
    ]
    .chain(cases![Alone: the_vendors_nlb_for_a_node_port_service_is_left_alone])
}

fn with_pod_targets() -> VendorSettings {
    VendorSettings {
        group: json!({"TargetType": "ip"}),
        ..VendorSettings::default()
    }
}

fn the_vendors_nlb_is_adopted_and_cleaned_up_later(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, VendorSettings::default());
    let idle = json!({"Name": vendor_name(test, "3333333333"), "Tags": vendor_tags(test)});
    test.cloud.add_target_group(idle);
    vendors.serve(test, service("web"));
    test.start(&[]);
    let ip = test.await_reason("web", "UpToDate").ip();
    test.assert_at_rest();
    assert_eq!(ip, vendors.ip());
    for start in ["CreateL", "CreateTargetGroup", "Delete"] {
        test.cloud.assert_never_called(start);
    }
    assert_eq!(test.cloud.backends(ip).unwrap(), [1, 2]);
    assert_eq!(test.cloud.labels(ip)["billing"], "theirs");
    let groups = test.cloud.nlb(ip)["SecurityGroups"].to_string();
    assert_mentions(&groups, &[&vendors.shared_security_group]);

    test.remove("web");
    test.assert_nothing_left();
    let mut left = test.cloud.api.with(Account::security_groups).unwrap();
    left.retain(|group| text(&group["groupName"]).starts_with("k8s-"));
    assert_eq!(left.len(), 1);
    assert_eq!(left[0]["groupId"], vendors.shared_security_group);
    assert!(test.cloud.api.with(Account::balancers).unwrap().is_empty());
    assert!(test.cloud.api.with(Account::groups).unwrap().is_empty());
}

fn what_the_service_does_not_state_is_kept_until_it_does(test: &mut TestContext) {
    let certificate = test.cloud.add_certificate("a.example.com");
    let settings = VendorSettings {
        nlb: json!({"IpAddressType": "dualstack"}),
        group: json!({"TargetType": "ip", "HealthCheckIntervalSeconds": 20}),
        listener: json!({
            "Protocol": "TLS",
            "Certificates": [{"CertificateArn": certificate}],
            "SslPolicy": TLS_1_3,
        }),
    };
    let vendors = VendorNlb::add(test, settings);
    set_pods(test, &[ready(1)]);
    vendors.serve(
        test,
        service("web").annotated(&key("ssl-cert"), &certificate),
    );
    test.start(&[]);
    let ip = test.await_reason("web", "UpToDate").ip();
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(test.cloud.targets(ip), ["10.0.2.1:8080"]);
    assert_eq!(test.cloud.listeners(ip)[0]["SslPolicy"], TLS_1_3);
    assert_eq!(test.cloud.nlb(ip)["IpAddressType"], "dualstack");
    test.cloud.assert_never_called("Modify");

    let interval = || test.cloud.groups(ip)[0]["HealthCheckIntervalSeconds"].clone();
    test.annotate("web", &key("healthcheck-interval"), "15");
    eventually_eq(interval, "15");
    test.annotate("web", &key("healthcheck-interval"), None);
    eventually_eq(interval, "10");
}

fn groups_and_ranges_that_the_service_does_not_state_are_kept(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, VendorSettings::default());
    test.cloud
        .add_rule(&vendors.own_security_group, 18080, "192.0.2.0/24");
    let extra = test.cloud.add_security_group("monitoring", json!([]));
    let groups = json!([
        vendors.own_security_group,
        vendors.shared_security_group,
        extra
    ]);
    let input =
        json!({"LoadBalancerArn": vendors.nlb["LoadBalancerArn"], "SecurityGroups": groups});
    test.cloud.call(Elb, "SetSecurityGroups", input);
    vendors.serve(test, service("web"));
    test.start(&[]);
    let ip = test.await_reason("web", "UpToDate").ip();
    test.assert_at_rest();
    assert_eq!(test.cloud.admitted(ip), ["tcp/18080 from 192.0.2.0/24"]);
    assert_mentions(&test.cloud.nlb(ip)["SecurityGroups"].to_string(), &[&extra]);

    test.edit(
        "web",
        json!({"spec": {"loadBalancerSourceRanges": ["10.0.0.0/8"]}}),
    );
    eventually_eq(|| test.cloud.admitted(ip), ["tcp/18080 from 10.0.0.0/8"]);
}

fn another_clusters_target_stays(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, with_pod_targets());
    let ip = vendors.ip();
    test.cloud.add_target(&vendors.group, "10.0.3.9", 8080);
    test.cloud.set_failing(&["10.0.3.9"]);
    set_pods(test, &[ready(1), ready(2)]);
    vendors.serve(
        test,
        to_pods("web").annotated(&key("multi-cluster-target-group"), "true"),
    );
    test.start(&[]);
    test.assert_at_rest();
    assert_eq!(
        test.cloud.targets(ip),
        ["10.0.2.1:8080", "10.0.2.2:8080", "10.0.3.9:8080"]
    );
    test.await_reason("web", "UpToDate");

    // Only the record can tell whose the target of a pod is that went meanwhile.
    test.kill();
    set_pods(test, &[ready(2)]);
    test.start(&[]);
    eventually_eq(
        || test.cloud.targets(ip),
        ["10.0.2.2:8080", "10.0.3.9:8080"],
    );
}

fn an_unknown_target_stays_until_it_fails(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, with_pod_targets());
    test.cloud.add_target(&vendors.group, "10.0.3.9", 8080);
    set_pods(test, &[ready(1)]);
    vendors.serve(test, to_pods("web"));
    test.start(&[]);
    test.await_reason("web", "UpToDate");
    test.assert_at_rest();
    assert_eq!(
        test.cloud.targets(vendors.ip()),
        ["10.0.2.1:8080", "10.0.3.9:8080"]
    );
    test.cloud.set_failing(&["10.0.3.9"]);
    test.assert_at_rest();
    assert_eq!(test.cloud.targets(vendors.ip()), ["10.0.2.1:8080"]);
}

fn what_already_holds_is_accepted(test: &mut TestContext) {
    let settings = VendorSettings {
        nlb: json!({"SecurityGroups": []}),
        ..VendorSettings::default()
    };
    let vendors = VendorNlb::add(test, settings);
    // The vendor makes no group for such an NLB.
    let unused = json!({"GroupId": vendors.own_security_group});
    test.cloud.call(Ec2, "DeleteSecurityGroup", unused);
    let web = service("web")
        .annotated(&key("type"), "nlb")
        .annotated(&key("disable-nlb-sg"), "true");
    vendors.serve(test, web);
    test.start_with(test.command(&["run"]).env_remove("TRIMTAB_DEFAULT_SCHEME"));
    assert_eq!(test.await_reason("web", "UpToDate").ips(), [vendors.ip()]);
    test.cloud.assert_never_called("Delete");
}

fn a_recreated_service_adopts_by_the_clusters_name(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, VendorSettings::default());
    test.start(&["--cluster-name=prod"]);
    assert_eq!(test.provision(service("web")).ip(), vendors.ip());
}

fn another_clusters_nlb_is_left_alone(test: &mut TestContext) {
    let theirs = VendorNlb::add(test, VendorSettings::default()).ip();
    let tags = test.cloud.labels(theirs);
    test.start(&["--cluster-name=staging"]);
    assert_ne!(test.provision(service("web")).ip(), theirs);
    test.remove("web");
    assert_eq!(test.cloud.ports(theirs), ["TCP/18080"]);
    assert_eq!(test.cloud.labels(theirs), tags);
    assert_eq!(test.cloud.groups(theirs).len(), 1);
}

fn an_address_that_cannot_be_adopted_is_a_conflict(test: &mut TestContext) {
    create_served(
        test,
        service("web"),
        "classic-1.eu-west-1.elb.amazonaws.com",
    );
    test.start(&[]);
    test.await_reason("web", "Conflict");
    test.assert_at_rest();
    let web = test.get("web");
    assert_mentions(web.message(), &["classic-1", "create the Service anew"]);
    assert_eq!(web.ips().len(), 1);
    assert_eq!(test.cloud.writes(), 0);
}

fn the_vendors_nlb_for_a_node_port_service_is_left_alone(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, VendorSettings::default());
    let Manifest(mut web) = service("web")
        .without_class()
        .spec("type", json!("NodePort"))
        .annotated(&key("type"), "external");
    web["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
    test.create(Manifest(web));
    let flags = ["--default-class", "--cluster-name=prod"];
    test.start(&flags);
    test.provision(service("other"));
    test.assert_at_rest();
    assert_eq!(test.cloud.ports(vendors.ip()), ["TCP/18080"]);
    assert_eq!(test.get("web").finalizers(), [VENDOR_FINALIZER]);
    let report = Outcome::of(test.command(&["check"]).args(flags)).text;
    assert_mentions(&report, &[&format!("{}/web", test.namespace)]);
}

fn a_guest_never_comes_to_own_its_namesakes_nlb(test: &mut TestContext) {
    let theirs = VendorNlb::add(test, VendorSettings::default());
    let name = text(&theirs.nlb["LoadBalancerName"]);
    test.provision(service("web").ports(&["TCP/18443"]).annotated(NAMED, name));
    test.assert_at_rest();
    assert_eq!(test.cloud.ports(theirs.ip()), ["TCP/18080", "TCP/18443"]);
    test.remove("web");
    assert_eq!(test.cloud.ports(theirs.ip()), ["TCP/18080"]);
}

fn a_guest_cannot_claim_its_host_by_an_edit(test: &mut TestContext) {
    let ip = test.cloud.add_load_balancer("edge").unwrap();
    test.provision(service("web").annotated(NAMED, "edge"));
    test.kill();
    let annotations = json!({NAMED: null, key("name"): "edge"});
    test.edit(
        "web",
        json!({"metadata": {"finalizers": null, "annotations": annotations}}),
    );
    let description = format!("{}/web", test.namespace);
    let tree = Outcome::of(&mut test.command(&["describe", &description])).expect(0);
    assert!(!tree.contains("adoptable"), "{tree}");

    test.start(&[]);
    test.await_that("web", |web| !web.finalizers().is_empty());
    test.remove("web");
    assert_eq!(test.cloud.ports(ip), ["TCP/16443"]);
}

fn a_restore_from_before_the_take_over_is_a_conflict(test: &mut TestContext) {
    let vendors = VendorNlb::add(test, VendorSettings::default());
    let Manifest(mut restored) = service("web");
    restored["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
    test.create(Manifest(restored));
    test.start(&[]);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["prod", "--cluster-name"]);
    test.start(&["--cluster-name=prod"]);
    assert_eq!(test.await_reason("web", "UpToDate").ip(), vendors.ip());
}

fn the_vendors_names_of_another_namespace_are_not_revealed(test: &mut TestContext) {
    let theirs = VendorNlb::add(test, VendorSettings::default());
    let name = text(&theirs.nlb["LoadBalancerName"]);
    let other = test.add_namespace("other");
    test.start(&[]);
    test.in_namespace(&other, |test| {
        test.create(service("guess").annotated(NAMED, &name[..name.len() - 2]));
        let guess = test.await_reason("guess", "DependencyNotReady");
        assert!(!guess.message().contains(name), "{}", guess.message());

        test.create(service("clash").annotated(NAMED, name));
        let clash = test.await_reason("clash", "Conflict");
        assert_mentions(clash.message(), &["a listener of another namespace"]);
    });
}
