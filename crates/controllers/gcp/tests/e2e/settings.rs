//! Ports, and the settings of rules and backend services.

use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, internal, list, path, text};

const GLOBAL: &str = "networking.gke.io/internal-load-balancer-allow-global-access";
const WEIGHTED: &str = "networking.gke.io/weighted-load-balancing";
const SIX: [&str; 6] = ["TCP/10", "TCP/11", "TCP/30", "TCP/40", "TCP/50", "TCP/60"];

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    cases![Shared:
        conditions_and_annotations_name_each_resource,
        a_half_built_load_balancer_shows_how_far_it_got,
        past_five_ports_the_firewall_stays_exact,
        global_access_changes_in_place,
        affinity_and_weights_come_and_go,
        labels_return_on_a_new_rule,
        what_others_set_survives_an_update,
        what_has_no_effect_is_named,
    ]
}

fn conditions_and_annotations_name_each_resource(test: &mut TestContext) {
    let web = test.provision(
        service("web")
            .annotated("cloud.google.com/load-balancer-type", "internal")
            .spec("allocateLoadBalancerNodePorts", json!(false)),
    );
    let (rule, backend) = (
        test.cloud.rules(web.ip()).remove(0),
        test.cloud.backend_service(web.ip()),
    );
    let probes = test
        .cloud
        .all("firewalls")
        .into_iter()
        .find(|it| it.get("destinationRanges").is_none())
        .unwrap();
    assert_eq!(rule["loadBalancingScheme"], "INTERNAL");
    for (role, key, resource) in [
        ("TCPForwardingRule", "tcp-forwarding-rule", &rule),
        ("BackendService", "backend-service", &backend),
        (
            "HealthCheck",
            "healthcheck",
            &test.cloud.get(&backend["healthChecks"][0]),
        ),
        (
            "FirewallRule",
            "firewall-rule",
            &test.cloud.firewall(web.ip()),
        ),
        (
            "FirewallRuleForHealthCheck",
            "firewall-rule-for-hc",
            &probes,
        ),
    ] {
        let [status, reason, message] = ["status", "reason", "message"]
            .map(|it| web.condition(&format!("ServiceLoadBalancer{role}"), it));
        assert_eq!(
            [status, reason, message],
            ["True", "GCEResourceAllocated", &text(&resource["name"])]
        );
        assert_eq!(
            web.annotation(&format!("service.kubernetes.io/{key}")),
            Some(message)
        );
    }
    let status = json!({"network_endpoint_groups": {"0": test.cloud.all("networkEndpointGroups")[0]["name"]}, "zones": ["europe-west4-a", "europe-west4-b"]});
    assert_eq!(
        web.annotation("cloud.google.com/neg-status"),
        Some(&*status.to_string())
    );
    assert_eq!(web.condition("BackendsHealthy", "status"), "True");
}

fn a_half_built_load_balancer_shows_how_far_it_got(test: &mut TestContext) {
    test.cloud
        .api
        .with(|project| project.quotas.insert("forwardingRules", 0));
    test.start(&[]);
    test.create(service("web"));
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &["forwarding rule", "the quota is used up"]);
    let status = |role| web.condition(&format!("ServiceLoadBalancer{role}"), "status");
    assert_eq!(
        (
            status("BackendService"),
            status("TCPForwardingRule"),
            web.ips().len()
        ),
        ("True", "", 0)
    );
    test.cloud.api.with(|project| project.quotas.clear());
    test.await_ports("web", &["TCP/18080"]);
}

fn past_five_ports_the_firewall_stays_exact(test: &mut TestContext) {
    for (manifest, field, value) in [
        (internal("web"), "allPorts", json!(true)),
        (service("web"), "portRange", json!("10-60")),
    ] {
        let ip = test.provision(manifest.ports(&SIX[..5])).ip();
        assert_eq!(
            test.cloud.rules(ip)[0]["ports"],
            json!(["10", "11", "30", "40", "50"])
        );
        test.set_ports("web", &SIX);
        assert_eq!(test.await_ports("web", &SIX).ips(), [ip]);
        assert_eq!(test.cloud.rules(ip)[0][field], value);
        assert_eq!(
            test.cloud.firewall(ip)["allowed"],
            json!([{"IPProtocol": "tcp", "ports": ["10-11", "30", "40", "50", "60"]}])
        );
        test.assert_at_rest();
        test.remove("web");
    }
}

fn global_access_changes_in_place(test: &mut TestContext) {
    let ip = test
        .provision(internal("web").annotated(GLOBAL, "true"))
        .ip();
    assert_eq!(test.cloud.rules(ip)[0]["allowGlobalAccess"], true);
    let writes = test.cloud.writes();
    test.annotate("web", GLOBAL, None);
    test.assert_at_rest();
    assert_eq!(test.cloud.rules(ip)[0].get("allowGlobalAccess"), None);
    assert_eq!(test.cloud.api.writes()[writes..], ["forwardingRules.patch"]);
}

fn affinity_and_weights_come_and_go(test: &mut TestContext) {
    let spillover = |backend: &Value| {
        text(&backend["networkPassThroughLbTrafficPolicy"]["zonalAffinity"]["spillover"])
    };
    for (manifest, policy, zonal) in [
        (
            internal("web"),
            "WEIGHTED_GCP_RENDEZVOUS",
            "ZONAL_AFFINITY_SPILL_CROSS_ZONE",
        ),
        (service("web"), "WEIGHTED_MAGLEV", ""),
    ] {
        let manifest = manifest
            .spec("externalTrafficPolicy", json!("Local"))
            .spec("sessionAffinity", json!("ClientIP"));
        let ip = test
            .provision(
                manifest
                    .spec("trafficDistribution", json!("PreferClose"))
                    .annotated(WEIGHTED, "pods-per-node"),
            )
            .ip();
        let settings = |test: &TestContext| {
            let backend = test.cloud.backend_service(ip);
            [
                text(&backend["sessionAffinity"]),
                text(&backend["localityLbPolicy"]),
                spillover(&backend).replace("ZONAL_AFFINITY_DISABLED", ""),
            ]
        };
        assert_eq!(settings(test), ["CLIENT_IP", policy, zonal]);
        test.edit("web", json!({"spec": {"sessionAffinity": "None", "trafficDistribution": null}, "metadata": {"annotations": {WEIGHTED: null}}}));
        test.assert_at_rest();
        assert_eq!(settings(test), ["NONE", "", ""]);
        test.remove("web");
    }
}

fn labels_return_on_a_new_rule(test: &mut TestContext) {
    let ip = test
        .provision(service("web").annotated("trimtab.dev/labels", "team=edge"))
        .ip();
    test.set_ports("web", &["TCP/81"]);
    test.await_ports("web", &["TCP/81"]);
    eventually_eq(|| test.cloud.labels(ip)["team"].clone(), json!("edge"));
    assert_eq!(test.cloud.all("addresses")[0]["labels"]["team"], "edge");
    test.annotate("web", "trimtab.dev/labels", "Team=Edge");
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &["Team=Edge", "lower-case"],
    );
}

fn what_others_set_survives_an_update(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let (backend, firewall) = (test.cloud.backend_service(ip), test.cloud.firewall(ip));
    let theirs = json!({"group": text(&backend["backends"][0]["group"]).replace("/tt1-", "/hand-"), "balancingMode": "CONNECTION", "failover": true});
    test.cloud.api.with(|project| {
        project.put(
            &path(&theirs["group"]),
            json!({"networkEndpointType": "GCE_VM_IP"}),
        )
    });
    test.cloud.change(&backend, |it| {
        (
            it["logConfig"],
            it["connectionDraining"]["drainingTimeoutSec"],
        ) = (json!({"enable": true}), json!(90));
        it["backends"][0]["description"] = json!("noted");
        it["backends"].as_array_mut().unwrap().push(theirs.clone());
    });
    test.cloud.change(&firewall, |it| {
        (it["targetTags"], it["priority"]) = (json!(["node", "theirs"]), json!(900))
    });
    test.cloud
        .change(&test.cloud.get(&backend["healthChecks"][0]), |it| {
            (it["checkIntervalSec"], it["unhealthyThreshold"]) = (json!(30), json!(1))
        });

    test.edit("web", json!({"spec": {"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["192.0.2.0/24"]}}));
    test.assert_at_rest();
    let (backend, firewall) = (test.cloud.backend_service(ip), test.cloud.firewall(ip));
    assert_eq!(
        [
            &backend["sessionAffinity"],
            &backend["logConfig"]["enable"],
            &backend["connectionDraining"]["drainingTimeoutSec"]
        ],
        [&json!("CLIENT_IP"), &json!(true), &json!(90)]
    );
    assert!(
        list(&backend["backends"]).contains(&theirs)
            && backend["backends"].to_string().contains("noted")
    );
    assert_eq!(
        [
            &firewall["sourceRanges"],
            &firewall["targetTags"],
            &firewall["priority"]
        ],
        [
            &json!(["192.0.2.0/24"]),
            &json!(["node", "theirs"]),
            &json!(900)
        ]
    );
    let check = test.cloud.get(&backend["healthChecks"][0]);
    assert_eq!(
        [&check["checkIntervalSec"], &check["unhealthyThreshold"]],
        [30, 3]
    );
}

fn what_has_no_effect_is_named(test: &mut TestContext) {
    let named = [
        (GLOBAL, "true"),
        (WEIGHTED, "pods-per-node"),
        ("networking.gke.io/load-balancer-subnet", "inner"),
        ("networking.gke.io/l4-strong-session-affinity", "enabled"),
        ("networking.gke.io/l4lb-config", "logs"),
        ("networking.gke.io/load-balancer-typ", "Internal"),
    ];
    let silent = [
        ("cloud.google.com/l4-rbs", "enabled"),
        ("cloud.google.com/neg", "{}"),
        ("cloud.google.com/neg-status", "theirs"),
    ];
    let web = test.provision(
        named
            .iter()
            .chain(&silent)
            .fold(service("web"), |it, (key, value)| it.annotated(key, value)),
    );
    assert_mentions(web.warnings(), &named.map(|(key, _)| key));
    assert!(
        !web.warnings().contains("cloud.google.com"),
        "{}",
        web.warnings()
    );
    assert_eq!(
        web.annotation("cloud.google.com/neg-status"),
        Some("theirs")
    );
}
