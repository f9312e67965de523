//! NLBs that the AWS Load Balancer Controller or a person made.

use trimtab_simulator_aws::text;
use trimtab_testkit::{
    Case, Cloud, Manifest, Value, assert_mentions, cases, json, service, stand_in,
};

use crate::cloud::{Aws, Scene};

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
fn add_vendors(scene: &Scene) -> (Value, String) {
    let cluster = json!({"Key": "elbv2.k8s.aws/cluster", "Value": "prod"});
    let stack =
        json!({"Key": "service.k8s.aws/stack", "Value": format!("{}/web", scene.namespace)});
    let tags = json!([cluster, stack, {"Key": "billing", "Value": "theirs"}]);
    let name = |suffix| format!("k8s-{}-web-{suffix}", scene.namespace.replace('-', ""));
    let own = scene.cloud.add_security_group(&name("0000000000"), tags.clone());
    let backend = json!([cluster, {"Key": "elbv2.k8s.aws/resource", "Value": "backend-sg"}]);
    let shared = scene.cloud.add_security_group("k8s-traffic-prod-0123456789", backend);
    (
        scene.cloud.add_nlb(
            (&name("1111111111"), &name("2222222222")),
            18080,
            &[&own, &shared],
            &tags,
        ),
        shared,
    )
}

fn create_served(scene: &Scene, hostname: &Value) {
    let Manifest(mut web) = service("web");
    web["metadata"]["finalizers"] = json!([VENDOR_FINALIZER]);
    scene.create(Manifest(web));
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": hostname}]}}});
    scene.cluster.kube.merge(&format!("{}/status", scene.path("web")), &status);
}

fn the_vendors_nlb_is_adopted_and_cleaned_up_later(scene: &mut Scene) {
    let (nlb, shared) = add_vendors(scene);
    create_served(scene, &nlb["DNSName"]);
    scene.start(&[]);
    let ip = scene.await_reason("web", "UpToDate").ip();
    scene.assert_at_rest();
    assert_eq!(ip, stand_in(text(&nlb["DNSName"])));
    for operation in ["CreateLoadBalancer", "CreateListener", "CreateTargetGroup", "DeleteListener"]
    {
        assert_eq!(scene.cloud.api.count(operation), 0, "{operation}");
    }
    assert_eq!(
        (scene.cloud.backends(ip).unwrap(), &scene.cloud.labels(ip)["billing"]),
        (vec![1, 2], &json!("theirs"))
    );
    assert_mentions(&scene.cloud.nlb(ip)["SecurityGroups"].to_string(), &[&shared]);

    scene.remove("web");
    scene.assert_nothing_left();
    let (balancers, groups, security) =
        scene.cloud.api.with(|it| (it.balancers(), it.groups(), it.security_groups()));
    let vendors =
        security.unwrap().into_iter().filter(|it| text(&it["groupName"]).starts_with("k8s-"));
    assert_eq!(Vec::from_iter(vendors.map(|it| it["groupId"].clone())), [shared]);
    assert_eq!((balancers.unwrap().len(), groups.unwrap().len()), (0, 0));
}

fn a_recreated_service_adopts_by_the_clusters_name(scene: &mut Scene) {
    let (nlb, _) = add_vendors(scene);
    scene.start(&["--cluster-name=prod"]);
    assert_eq!(scene.provision(service("web")).ip(), stand_in(text(&nlb["DNSName"])));
}

fn another_clusters_nlb_is_left_alone(scene: &mut Scene) {
    let theirs = stand_in(text(&add_vendors(scene).0["DNSName"]));
    let tags = scene.cloud.labels(theirs);
    scene.start(&["--cluster-name=staging"]);
    assert_ne!(scene.provision(service("web")).ip(), theirs);
    scene.remove("web");
    assert_eq!(
        (scene.cloud.ports(theirs), scene.cloud.labels(theirs)),
        (vec!["TCP/18080".to_owned()], tags)
    );
    assert_eq!(scene.cloud.groups(theirs).len(), 1);
}

fn an_address_that_cannot_be_adopted_is_a_conflict(scene: &mut Scene) {
    create_served(scene, &json!("classic-1.eu-west-1.elb.amazonaws.com"));
    scene.start(&[]);
    let web = scene.await_reason("web", "Conflict");
    assert_mentions(web.message(), &["classic-1", "create the Service anew"]);
    assert_eq!((web.ips().len(), scene.cloud.writes()), (1, 0));
}

fn an_nlb_named_by_its_arn_outlives_the_service(scene: &mut Scene) {
    let ip = scene.cloud.add_load_balancer("edge").unwrap();
    let arn = scene.cloud.nlb(ip)["LoadBalancerArn"].clone();
    assert_eq!(
        scene.provision(service("web").annotated("trimtab.dev/load-balancer", text(&arn))).ip(),
        ip
    );
    scene.remove("web");
    assert_eq!(
        (&scene.cloud.nlb(ip)["LoadBalancerArn"], scene.cloud.labels(ip)),
        (&arn, json!({}))
    );
    scene.assert_nothing_left();
}

pub fn serve_web(scene: &Scene) {
    create_served(scene, &add_vendors(scene).0["DNSName"]);
}
