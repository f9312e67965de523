//! Source ranges, and Shared VPC.

use trimtab_simulator_gcp::{NODE_TAG, link};
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, list, path};

const HOST_SUBNET: &str = "--subnetwork=projects/host/regions/europe-west4/subnetworks/nodes";

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        a_family_without_a_range_stays_closed,
        a_rule_opened_by_hand_is_closed_again,
        no_rule_is_made_without_a_tag,
        a_host_projects_rules_are_written_where_allowed,
        a_host_projects_rules_are_handed_to_its_admins,
    ]
}

fn a_family_without_a_range_stays_closed(test: &mut TestContext) {
    let ips = test
        .provision(service("web").spec("ipFamilyPolicy", json!("RequireDualStack")))
        .ips();
    let sources = |test: &TestContext| {
        ips.iter()
            .map(|ip| test.cloud.firewall(*ip)["sourceRanges"].clone())
            .collect::<Value>()
    };
    assert_eq!(sources(test), json!([["0.0.0.0/0"], ["::/0"]]));
    for (ranges, expected) in [
        (" 10.0.0.1/8 ", json!([["10.0.0.0/8"], null])),
        ("2001:DB8:0::/32", json!([null, ["2001:db8::/32"]])),
    ] {
        test.edit(
            "web",
            json!({"spec": {"loadBalancerSourceRanges": [ranges]}}),
        );
        eventually_eq(|| sources(test), expected);
    }
    test.assert_at_rest();
    assert_eq!(
        (
            test.get("web").ips(),
            test.cloud.api.count("forwardingRules.delete")
        ),
        (ips, 0)
    );
}

fn a_rule_opened_by_hand_is_closed_again(test: &mut TestContext) {
    let ip = test
        .provision(
            service("web")
                .spec("externalTrafficPolicy", json!("Local"))
                .spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"])),
        )
        .ip();
    let without_id = |mut rule: Value| {
        rule.as_object_mut()
            .map(|fields| fields.remove("id"))
            .map(|_| rule)
    };
    let before = without_id(test.cloud.firewall(ip));
    let edits: [fn(&mut Value); 4] = [
        |rule| rule["sourceTags"] = json!(["anyone"]),
        |rule| {
            (rule["sourceRanges"], rule["allowed"]) =
                (json!(["0.0.0.0/0"]), json!([{"IPProtocol": "all"}]))
        },
        |rule| {
            rule.as_object_mut()
                .unwrap()
                .retain(|field, _| field != "targetTags" && field != "description")
        },
        |rule| {
            rule.as_object_mut()
                .unwrap()
                .retain(|field, _| field != "destinationRanges")
        },
    ];
    for edit in edits {
        test.cloud.change(&test.cloud.firewall(ip), edit);
        eventually_eq(|| without_id(test.cloud.firewall(ip)), before.clone());
        test.await_reason("web", "UpToDate");
    }
    assert_eq!(test.cloud.api.count("forwardingRules.delete"), 0);
}

fn no_rule_is_made_without_a_tag(test: &mut TestContext) {
    let instances = test.cloud.all("instances");
    instances
        .iter()
        .for_each(|instance| test.cloud.change(instance, |it| it["tags"] = json!({})));
    test.start(&[]);
    test.create(service("web"));
    assert_mentions(
        test.await_reason("web", "DependencyNotReady").message(),
        &["--node-tags"],
    );
    assert_eq!(test.cloud.writes(), 0);
    test.cloud.change(&instances[0], |it| {
        it["tags"] = json!({"items": [NODE_TAG]})
    });
    test.await_reason("web", "UpToDate");
}

fn a_host_projects_rules_are_written_where_allowed(test: &mut TestContext) {
    test.cloud.api.with(|project| project.add_network("host"));
    test.start(&[HOST_SUBNET, "--network=projects/host/global/networks/vpc"]);
    let ip = test.provision(service("web")).ip();
    assert!(
        path(&test.cloud.firewall(ip)["selfLink"]).starts_with("projects/host/global/firewalls/")
    );
    test.remove("web");
    test.assert_nothing_left();
}

/// Does what gcloud would with the commands in a message.
fn run_commands(test: &TestContext, message: &str) {
    for command in message.split("run gcloud compute firewall-rules ").skip(1) {
        let words: Vec<_> = command.split("; ").next().unwrap().split(' ').collect();
        let flag = |name: &str| {
            words
                .iter()
                .find_map(|word| word.strip_prefix(&format!("--{name}=")))
        };
        let values = |name| {
            flag(name)
                .into_iter()
                .flat_map(|list| list.split(','))
                .collect::<Value>()
        };
        let allowed = list(&values("allow")).into_iter().map(|rule| {
            let (protocol, ports) = rule.as_str().unwrap().split_once(':').unwrap();
            json!({"IPProtocol": protocol, "ports": [ports]})
        });
        let rule = json!({
            "network": link("projects/host/global/networks/vpc"), "description": flag("description").unwrap().trim_matches('\''),
            "allowed": allowed.collect::<Value>(), "targetTags": values("target-tags"),
            "sourceRanges": values("source-ranges"), "destinationRanges": values("destination-ranges"),
        });
        test.cloud.api.with(|project| {
            project.put(
                &format!(
                    "projects/{}/global/firewalls/{}",
                    flag("project").unwrap(),
                    words[1]
                ),
                rule,
            )
        });
    }
}

fn a_host_projects_rules_are_handed_to_its_admins(test: &mut TestContext) {
    test.cloud.api.with(|project| {
        project.add_network("host");
        project.host_is_read_only = true;
    });
    test.start(&[HOST_SUBNET]);
    test.provision(service("web"));
    test.assert_at_rest();
    run_commands(test, test.get("web").warnings());
    test.await_that("web", |web| {
        web.warnings().is_empty() && web.condition("BackendsHealthy", "status") == "True"
    });
    assert_eq!(
        test.await_ports("web", &["TCP/18080"])
            .condition("ServiceLoadBalancerFirewallRule", "status"),
        "True"
    );

    test.edit(
        "web",
        json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}),
    );
    let wide = test.await_that("web", |web| web.condition("Ready", "status") == "False");
    assert_mentions(
        wide.message(),
        &[
            "lets in more",
            "firewall-rules update",
            "--source-ranges=192.0.2.0/24",
        ],
    );
    run_commands(test, wide.message());
    test.await_reason("web", "UpToDate");
    test.remove("web");
    assert_eq!(test.cloud.resources().len(), 2);
    assert_mentions(&test.events("web").concat(), &["firewall-rules delete"]);
}
