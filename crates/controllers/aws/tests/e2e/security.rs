//! Who may connect, and the way from the NLB to the Nodes.

use trimtab_simulator_aws::Service::Ec2;
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, json, service};

use crate::cloud::{Aws, TestContext, key};

pub fn cases() -> impl Iterator<Item = Case<Aws>> {
    cases![Shared:
        each_nlb_has_its_own_ranges_and_all_share_one_node_rule,
        given_groups_are_worn_and_left_alone,
        ranges_on_a_borrowed_nlb_are_refused,
    ]
}

fn each_nlb_has_its_own_ranges_and_all_share_one_node_rule(test: &mut TestContext) {
    let nodes = test.cloud.network.node_group.clone();
    let ssh = json!({"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "10.0.0.0/8"}]});
    test.cloud.call(
        Ec2,
        "AuthorizeSecurityGroupIngress",
        json!({"GroupId": nodes, "IpPermissions": [ssh]}),
    );
    let manifest = |name| {
        service(name)
            .ports(&["TCP/443"])
            .annotated(&key("nlb-target-type"), "ip")
    };
    test.start(&[]);
    test.create(manifest("open"));
    let closed = test
        .provision(manifest("closed").spec("loadBalancerSourceRanges", json!(["192.0.2.1/32"])));
    assert_eq!(
        test.cloud.admitted(closed.ip()),
        ["tcp/443 from 192.0.2.1/32"]
    );
    assert_eq!(
        test.cloud
            .admitted(test.await_reason("open", "UpToDate").ip()),
        ["tcp/443 from 0.0.0.0/0"]
    );

    test.remove("closed");
    assert_eq!(test.cloud.rules(&nodes).len(), 2);
    test.remove("open");
    assert_eq!(test.cloud.resources(), ["tcp/22 from 10.0.0.0/8"]);
}

fn given_groups_are_worn_and_left_alone(test: &mut TestContext) {
    let id = test.cloud.add_security_group("edge", Value::Null);
    let ip = test
        .provision(service("web").annotated(&key("security-groups"), "edge"))
        .ip();
    assert_eq!(test.cloud.nlb(ip)["SecurityGroups"], json!([id]));
    assert_eq!(test.cloud.api.count("AuthorizeSecurityGroupIngress"), 0);
    test.edit(
        "web",
        json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}),
    );
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &["loadBalancerSourceRanges", &key("security-groups")],
    );
    test.remove("web");
    assert_eq!(test.cloud.api.count("DeleteSecurityGroup"), 0);
}

fn ranges_on_a_borrowed_nlb_are_refused(test: &mut TestContext) {
    test.cloud.add_load_balancer("edge");
    test.start(&[]);
    let manifest = service("web").annotated("trimtab.dev/load-balancer", "edge");
    test.create(manifest.spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"])));
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &["loadBalancerSourceRanges", "NLB edge"],
    );
    assert_eq!(test.cloud.writes(), 0);
}
