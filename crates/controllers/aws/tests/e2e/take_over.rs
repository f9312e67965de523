//! NLBs that the AWS Load Balancer Controller or a person made.

use trimtab_simulator_aws::text;
use trimtab_testkit::{
    Case, Cloud, Manifest, Value, assert_mentions, cases, json, service, stand_in,
};

use crate::cloud::{Aws, TestContext};

const VENDOR_FINALIZER: &str = "service.k8s.aws/resources";

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        the_vendors_nlb_is_adopted_and_cleaned_up_later,
        a_recreated_service_adopts_by_the_clusters_name,
        another_clusters_nlb_is_left_alone,
        an_address_that_cannot_be_adopted_is_a_conflict,
        an_nlb_named_by_its_arn_outlives_the_service,
    ]
}

/// What the vendor's controller makes for `web` in the cluster `prod`, and its shared group.
fn add_vendors(test: &TestContext) -> (Value, String) {
    let cluster = json!({"Key": "elbv2.k8s.aws/cluster", "Value": "prod"});
    let stack = json!({"Key": "service.k8s.aws/stack", "Value": format!("{}/web", test.namespace)});
    let tags = json!([cluster, stack, {"Key": "billing", "Value": "theirs"}]);
    let name = |suffix| format!("k8s-{}-web-{suffix}", test.namespace.replace('-', ""));
    let own = test
        .cloud
        .add_security_group(&name("0000000000"), tags.clone());
    let backend = json!([cluster, {"Key": "elbv2.k8s.aws/resource", "Value": "backend-sg"}]);
    let shared = test
        .cloud
        .add_security_group("k8s-traffic-prod-0123456789", backend);
    (
        test.cloud.add_nlb(
            (&name("1111111111"), &name("2222222222")),
            18080,
            &[&own, &shared],
            &tags,
        ),
        shared,
    )
}

fn create_served(test: &TestContext, hostname: &Value) {
    let Manifest(mut web) = service("web");
    web["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
    test.create(Manifest(web));
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}});
    test.cluster
        .kube
        .merge(&format!("{}/status", test.path("web")), &status);
}

fn the_vendors_nlb_is_adopted_and_cleaned_up_later(test: &mut TestContext) {
    let (nlb, shared) = add_vendors(test);
    create_served(test, &nlb["DNSName"]);
    test.start(&[]);
    let ip = test.await_reason("web", "UpToDate").ip();
    test.assert_at_rest();
    assert_eq!(ip, stand_in(text(&nlb["DNSName"])));
    for operation in [
        "CreateLoadBalancer",
        "CreateListener",
        "CreateTargetGroup",
        "DeleteListener",
    ] {
        assert_eq!(test.cloud.api.count(operation), 0, "{operation}");
    }
    assert_eq!(
        (
            test.cloud.backends(ip).unwrap(),
            &test.cloud.labels(ip)["billing"]
        ),
        (vec![1, 2], &json!("theirs"))
    );
    assert_mentions(
        &test.cloud.nlb(ip)["SecurityGroups"].to_string(),
        &[&shared],
    );

    test.remove("web");
    test.assert_nothing_left();
    let (balancers, groups, security) = test
        .cloud
        .api
        .with(|it| (it.balancers(), it.groups(), it.security_groups()));
    let vendors = security
        .unwrap()
        .into_iter()
        .filter(|it| text(&it["groupName"]).starts_with("k8s-"));
    assert_eq!(
        Vec::from_iter(vendors.map(|it| it["groupId"].clone())),
        [shared]
    );
    assert_eq!((balancers.unwrap().len(), groups.unwrap().len()), (0, 0));
}

fn a_recreated_service_adopts_by_the_clusters_name(test: &mut TestContext) {
    let (nlb, _) = add_vendors(test);
    test.start(&["--cluster-name=prod"]);
    assert_eq!(
        test.provision(service("web")).ip(),
        stand_in(text(&nlb["DNSName"]))
    );
}

fn another_clusters_nlb_is_left_alone(test: &mut TestContext) {
    let theirs = stand_in(text(&add_vendors(test).0["DNSName"]));
    let tags = test.cloud.labels(theirs);
    test.start(&["--cluster-name=staging"]);
    assert_ne!(test.provision(service("web")).ip(), theirs);
    test.remove("web");
    assert_eq!(
        (test.cloud.ports(theirs), test.cloud.labels(theirs)),
        (vec!["TCP/18080".to_owned()], tags)
    );
    assert_eq!(test.cloud.groups(theirs).len(), 1);
}

fn an_address_that_cannot_be_adopted_is_a_conflict(test: &mut TestContext) {
    create_served(test, &json!("classic-1.eu-west-1.elb.amazonaws.com"));
    test.start(&[]);
    let web = test.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["classic-1", "create the Service anew"]);
    assert_eq!((web.ips().len(), test.cloud.writes()), (1, 0));
}

fn an_nlb_named_by_its_arn_outlives_the_service(test: &mut TestContext) {
    let ip = test.cloud.add_load_balancer("edge").unwrap();
    let arn = test.cloud.nlb(ip)["LoadBalancerArn"].clone();
    assert_eq!(
        test.provision(service("web").annotated("trimtab.dev/load-balancer", text(&arn)))
            .ip(),
        ip
    );
    test.remove("web");
    assert_eq!(
        (
            &test.cloud.nlb(ip)["LoadBalancerArn"],
            test.cloud.labels(ip)
        ),
        (&arn, json!({}))
    );
    test.assert_nothing_left();
}

pub fn serve_web(test: &TestContext) {
    create_served(test, &add_vendors(test).0["DNSName"]);
}
