//! Source ranges, and Shared VPC.

use trimtab_simulator_gcp::{NODE_TAG, link};
use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, Scene, list, path};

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

fn a_family_without_a_range_stays_closed(scene: &mut Scene) {
    let ips =
        scene.provision(service("web").spec("ipFamilyPolicy", json!("RequireDualStack"))).ips();
    let sources = |scene: &Scene| {
        ips.iter().map(|ip| scene.cloud.firewall(*ip)["sourceRanges"].clone()).collect::<Value>()
    };
    assert_eq!(sources(scene), json!([["0.0.0.0/0"], ["::/0"]]));
    for (ranges, expected) in [
        (" 10.0.0.1/8 ", json!([["10.0.0.0/8"], null])),
        ("2001:DB8:0::/32", json!([null, ["2001:db8::/32"]])),
    ] {
        scene.edit("web", json!({"spec": {"loadBalancerSourceRanges": [ranges]}}));
        eventually_eq(|| sources(scene), expected);
    }
    scene.assert_at_rest();
    assert_eq!((scene.get("web").ips(), scene.cloud.api.count("forwardingRules.delete")), (ips, 0));
}

fn a_rule_opened_by_hand_is_closed_again(scene: &mut Scene) {
    let ip = scene
        .provision(
            service("web")
                .spec("externalTrafficPolicy", json!("Local"))
                .spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"])),
        )
        .ip();
    let without_id =
        |mut rule: Value| rule.as_object_mut().map(|fields| fields.remove("id")).map(|_| rule);
    let before = without_id(scene.cloud.firewall(ip));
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
        |rule| rule.as_object_mut().unwrap().retain(|field, _| field != "destinationRanges"),
    ];
    for edit in edits {
        scene.cloud.change(&scene.cloud.firewall(ip), edit);
        eventually_eq(|| without_id(scene.cloud.firewall(ip)), before.clone());
        scene.await_reason("web", "UpToDate");
    }
    assert_eq!(scene.cloud.api.count("forwardingRules.delete"), 0);
}

fn no_rule_is_made_without_a_tag(scene: &mut Scene) {
    let instances = scene.cloud.all("instances");
    instances.iter().for_each(|instance| scene.cloud.change(instance, |it| it["tags"] = json!({})));
    scene.start(&[]);
    scene.create(service("web"));
    assert_mentions(scene.await_reason("web", "DependencyNotReady").message(), &["--node-tags"]);
    assert_eq!(scene.cloud.writes(), 0);
    scene.cloud.change(&instances[0], |it| it["tags"] = json!({"items": [NODE_TAG]}));
    scene.await_reason("web", "UpToDate");
}

fn a_host_projects_rules_are_written_where_allowed(scene: &mut Scene) {
    scene.cloud.api.with(|project| project.add_network("host"));
    scene.start(&[HOST_SUBNET, "--network=projects/host/global/networks/vpc"]);
    let ip = scene.provision(service("web")).ip();
    assert!(
        path(&scene.cloud.firewall(ip)["selfLink"]).starts_with("projects/host/global/firewalls/")
    );
    scene.remove("web");
    scene.assert_nothing_left();
}

/// Does what gcloud would with the commands in a message.
fn run_commands(scene: &Scene, message: &str) {
    for command in message.split("run gcloud compute firewall-rules ").skip(1) {
        let words: Vec<_> = command.split("; ").next().unwrap().split(' ').collect();
        let flag =
            |name: &str| words.iter().find_map(|word| word.strip_prefix(&format!("--{name}=")));
        let values =
            |name| flag(name).into_iter().flat_map(|list| list.split(',')).collect::<Value>();
        let allowed = list(&values("allow")).into_iter().map(|rule| {
            let (protocol, ports) = rule.as_str().unwrap().split_once(':').unwrap();
            json!({"IPProtocol": protocol, "ports": [ports]})
        });
        let rule = json!({
            "network": link("projects/host/global/networks/vpc"), "description": flag("description").unwrap().trim_matches('\''),
            "allowed": allowed.collect::<Value>(), "targetTags": values("target-tags"),
            "sourceRanges": values("source-ranges"), "destinationRanges": values("destination-ranges"),
        });
        scene.cloud.api.with(|project| {
            project.put(
                &format!("projects/{}/global/firewalls/{}", flag("project").unwrap(), words[1]),
                rule,
            )
        });
    }
}

fn a_host_projects_rules_are_handed_to_its_admins(scene: &mut Scene) {
    scene.cloud.api.with(|project| {
        project.add_network("host");
        project.host_is_read_only = true;
    });
    scene.start(&[HOST_SUBNET]);
    scene.provision(service("web"));
    scene.assert_at_rest();
    run_commands(scene, scene.get("web").warnings());
    scene.await_that("web", |web| {
        web.warnings().is_empty() && web.condition("BackendsHealthy", "status") == "True"
    });
    assert_eq!(
        scene
            .await_ports("web", &["TCP/18080"])
            .condition("ServiceLoadBalancerFirewallRule", "status"),
        "True"
    );

    scene.edit("web", json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}));
    let wide = scene.await_that("web", |web| web.condition("Ready", "status") == "False");
    assert_mentions(
        wide.message(),
        &["lets in more", "firewall-rules update", "--source-ranges=192.0.2.0/24"],
    );
    run_commands(scene, wide.message());
    scene.await_reason("web", "UpToDate");
    scene.remove("web");
    assert_eq!(scene.cloud.resources().len(), 2);
    assert_mentions(&scene.events("web").concat(), &["firewall-rules delete"]);
}
