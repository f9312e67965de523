//! Ports, and the settings of rules and backend services.

use trimtab_testkit::{Case, Cloud, Value, assert_mentions, cases, eventually_eq, json, service};

use crate::cloud::{Gcp, TestContext, await_verdict, internal, list, path, text};

const GLOBAL: &str = "networking.gke.io/internal-load-balancer-allow-global-access";
const WEIGHTED: &str = "networking.gke.io/weighted-load-balancing";
const STRONG: &str = "networking.gke.io/l4-strong-session-affinity";
const LOGGING: &str = "gcp.trimtab.dev/log-sample-rate";
const GROUP_STATUS: &str = "cloud.google.com/neg-status";
const SIX: [&str; 6] = ["TCP/10", "TCP/11", "TCP/30", "TCP/40", "TCP/50", "TCP/60"];

pub fn cases() -> impl Iterator<Item = Case<Gcp>> {
    let shared = cases![Shared:
        conditions_and_annotations_name_each_resource,
        a_half_built_load_balancer_shows_how_far_it_got,
        past_five_ports_the_firewall_stays_exact,
        global_access_changes_in_place,
        affinity_and_weights_come_and_go,
        strong_affinity_comes_and_goes,
        logging_comes_and_goes,
        labels_return_on_a_new_rule,
        what_others_set_survives_an_update,
        what_has_no_effect_is_named,
    ];
    shared.chain(cases![Alone: gkes_legacy_internal_class_is_internal])
}

fn conditions_and_annotations_name_each_resource(test: &mut TestContext) {
    let manifest = service("web")
        .annotated("cloud.google.com/load-balancer-type", "internal")
        .spec("allocateLoadBalancerNodePorts", json!(false));
    let web = test.provision(manifest);
    let ip = web.ip();
    let rule = test.cloud.rules(ip).remove(0);
    assert_eq!(rule["loadBalancingScheme"], "INTERNAL");

    let assert_named = |role: &str, key: &str, resource: &Value| {
        let kind = format!("ServiceLoadBalancer{role}");
        let name = text(&resource["name"]);
        assert_eq!(web.condition(&kind, "status"), "True");
        assert_eq!(web.condition(&kind, "reason"), "GCEResourceAllocated");
        assert_eq!(web.condition(&kind, "message"), name);
        let key = format!("service.kubernetes.io/{key}");
        assert_eq!(web.annotation(&key), Some(name.as_str()));
    };
    let backend = test.cloud.backend_service(ip);
    let mut probes = test.cloud.all("firewalls");
    probes.retain(|rule| rule.get("destinationRanges").is_none());
    assert_named("TCPForwardingRule", "tcp-forwarding-rule", &rule);
    assert_named("BackendService", "backend-service", &backend);
    assert_named("HealthCheck", "healthcheck", &test.cloud.health_check(ip));
    assert_named("FirewallRule", "firewall-rule", &test.cloud.firewall(ip));
    assert_named(
        "FirewallRuleForHealthCheck",
        "firewall-rule-for-hc",
        &probes[0],
    );

    let status = json!({
        "network_endpoint_groups": {"0": test.cloud.all("networkEndpointGroups")[0]["name"]},
        "zones": ["europe-west4-a", "europe-west4-b"],
    });
    assert_eq!(web.annotation(GROUP_STATUS), Some(&*status.to_string()));
    assert_eq!(web.condition("BackendsHealthy", "status"), "True");
}

fn gkes_legacy_internal_class_is_internal(test: &mut TestContext) {
    const CLASS: &str = "networking.gke.io/l4-regional-internal-legacy";
    test.start(&["--load-balancer-class", CLASS]);
    let web = test.provision(service("web").spec("loadBalancerClass", json!(CLASS)));
    let rules = test.cloud.rules(web.ip());
    assert_eq!(rules[0]["loadBalancingScheme"], "INTERNAL");
}

fn a_half_built_load_balancer_shows_how_far_it_got(test: &mut TestContext) {
    test.cloud.set_quota("forwardingRules", 0);
    test.start(&[]);
    test.create(service("web"));
    let web = test.await_reason("web", "CloudError");
    assert_mentions(web.message(), &["forwarding rule", "the quota is used up"]);
    let status = |role| web.condition(&format!("ServiceLoadBalancer{role}"), "status");
    assert_eq!(status("BackendService"), "True");
    assert_eq!(status("TCPForwardingRule"), "");
    assert!(web.ips().is_empty());
    test.cloud.set_quota("forwardingRules", 1);
    test.await_ports("web", &["TCP/18080"]);
}

fn past_five_ports_the_firewall_stays_exact(test: &mut TestContext) {
    for (manifest, field, value) in [
        (internal("web"), "allPorts", json!(true)),
        (service("web"), "portRange", json!("10-60")),
    ] {
        let ip = test.provision(manifest.ports(&SIX[..5])).ip();
        let five = json!(["10", "11", "30", "40", "50"]);
        assert_eq!(test.cloud.rules(ip)[0]["ports"], five);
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
    let manifest = internal("web").annotated(GLOBAL, "true");
    let ip = test.provision(manifest).ip();
    assert_eq!(test.cloud.rules(ip)[0]["allowGlobalAccess"], true);
    let writes = test.cloud.writes();
    test.annotate("web", GLOBAL, None);
    test.assert_at_rest();
    assert_eq!(test.cloud.rules(ip)[0].get("allowGlobalAccess"), None);
    assert_eq!(test.cloud.api.writes()[writes..], ["forwardingRules.patch"]);
}

fn affinity_and_weights_come_and_go(test: &mut TestContext) {
    const SPILL: &str = "ZONAL_AFFINITY_SPILL_CROSS_ZONE";
    let removal = json!({
        "metadata": {"annotations": {WEIGHTED: null}},
        "spec": {"sessionAffinity": "None", "trafficDistribution": null},
    });
    for (manifest, on, off) in [
        (
            internal("web"),
            ["CLIENT_IP", "WEIGHTED_GCP_RENDEZVOUS", SPILL],
            ["NONE", "", "ZONAL_AFFINITY_DISABLED"],
        ),
        (
            service("web"),
            ["CLIENT_IP", "WEIGHTED_MAGLEV", ""],
            ["NONE", "MAGLEV", ""],
        ),
    ] {
        let manifest = manifest
            .spec("externalTrafficPolicy", json!("Local"))
            .spec("sessionAffinity", json!("ClientIP"))
            .spec("trafficDistribution", json!("PreferClose"))
            .annotated(WEIGHTED, "pods-per-node");
        let ip = test.provision(manifest).ip();
        let settings = |test: &TestContext| {
            let backend = test.cloud.backend_service(ip);
            [
                text(&backend["sessionAffinity"]),
                text(&backend["localityLbPolicy"]),
                text(&backend["networkPassThroughLbTrafficPolicy"]["zonalAffinity"]["spillover"]),
            ]
        };
        assert_eq!(settings(test), on);
        test.edit("web", removal.clone());
        test.await_resync();
        assert_eq!(settings(test), off);
        test.assert_at_rest();
        test.remove("web");
    }
}

fn strong_affinity_comes_and_goes(test: &mut TestContext) {
    let timeout = |seconds: u32| json!({"clientIP": {"timeoutSeconds": seconds}});
    let manifest = service("web")
        .spec("sessionAffinity", json!("ClientIP"))
        .spec("sessionAffinityConfig", timeout(600))
        .annotated(STRONG, "enabled");
    let web = test.provision(manifest);
    assert_eq!(web.warnings(), "");
    let tracking = |test: &TestContext| {
        test.cloud.backend_service(web.ip())["connectionTrackingPolicy"].take()
    };
    let strong = json!({
        "enableStrongAffinity": true,
        "trackingMode": "PER_SESSION",
        "idleTimeoutSec": 600,
    });
    assert_eq!(tracking(test), strong);

    test.edit(
        "web",
        json!({"spec": {"sessionAffinityConfig": timeout(59)}}),
    );
    let refused = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(refused.message(), &["59 seconds", "60 to 57600"]);
    assert_eq!(tracking(test), strong);

    test.annotate("web", STRONG, None);
    let web = test.await_reason("web", "UpToDate");
    assert_mentions(web.warnings(), &["spec.sessionAffinityConfig"]);
    assert_eq!(tracking(test)["enableStrongAffinity"], false);
    test.assert_at_rest();
}

fn logging_comes_and_goes(test: &mut TestContext) {
    let manifest = internal("web").annotated(LOGGING, "0.1");
    let ip = test.provision(manifest).ip();
    let logging = |test: &TestContext| test.cloud.backend_service(ip)["logConfig"].take();
    assert_eq!(logging(test), json!({"enable": true, "sampleRate": 0.1}));
    test.assert_at_rest();

    for bad in ["1.5", "NaN", "all"] {
        test.annotate("web", LOGGING, bad);
        let web = test.await_that("web", |web| web.message().contains(bad));
        assert_mentions(web.message(), &[LOGGING, "from 0 to 1"]);
    }
    test.cloud
        .change(&test.cloud.backend_service(ip), |service| {
            service["logConfig"]["optionalMode"] = json!("INCLUDE_ALL_OPTIONAL");
        });
    test.annotate("web", LOGGING, None);
    eventually_eq(|| logging(test), json!({"enable": false}));
    test.assert_at_rest();
}

fn labels_return_on_a_new_rule(test: &mut TestContext) {
    let manifest = service("web").annotated("trimtab.dev/labels", "team=edge");
    let ip = test.provision(manifest).ip();
    test.set_ports("web", &["TCP/81"]);
    test.await_ports("web", &["TCP/81"]);
    eventually_eq(|| test.cloud.labels(ip)["team"].clone(), "edge");
    assert_eq!(test.cloud.all("addresses")[0]["labels"]["team"], "edge");
    test.annotate("web", "trimtab.dev/labels", "Team=Edge");
    let web = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(web.message(), &["Team=Edge", "lower-case"]);
}

fn what_others_set_survives_an_update(test: &mut TestContext) {
    let ip = test.provision(service("web")).ip();
    let cloud = &test.cloud;
    let backend = cloud.backend_service(ip);
    let group = text(&backend["backends"][0]["group"]).replace("/tt1-", "/hand-");
    let theirs = json!({"group": group, "balancingMode": "CONNECTION", "failover": true});
    let fields = json!({"networkEndpointType": "GCE_VM_IP"});
    cloud.put(&path(&theirs["group"]), fields);
    cloud.change(&backend, |backend| {
        backend["logConfig"] = json!({"enable": true});
        backend["connectionDraining"]["drainingTimeoutSec"] = json!(90);
        backend["backends"][0]["description"] = json!("noted");
        let backends = backend["backends"].as_array_mut().unwrap();
        backends.push(theirs.clone());
    });
    cloud.change(&cloud.firewall(ip), |rule| {
        rule["targetTags"] = json!(["node", "theirs"]);
        rule["priority"] = json!(900);
    });
    cloud.change(&cloud.health_check(ip), |check| {
        check["checkIntervalSec"] = json!(30);
        check["unhealthyThreshold"] = json!(1);
    });

    let spec = json!({"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["192.0.2.0/24"]});
    test.edit("web", json!({"spec": spec}));
    test.assert_at_rest();
    let backend = test.cloud.backend_service(ip);
    assert_eq!(backend["sessionAffinity"], "CLIENT_IP");
    assert_eq!(backend["logConfig"]["enable"], true);
    assert_eq!(backend["connectionDraining"]["drainingTimeoutSec"], 90);
    assert!(list(&backend["backends"]).contains(&theirs));
    assert_mentions(&backend["backends"].to_string(), &["noted"]);
    let firewall = test.cloud.firewall(ip);
    assert_eq!(firewall["sourceRanges"], json!(["192.0.2.0/24"]));
    assert_eq!(firewall["targetTags"], json!(["node", "theirs"]));
    assert_eq!(firewall["priority"], 900);
    let check = test.cloud.health_check(ip);
    assert_eq!(check["checkIntervalSec"], 30);
    assert_eq!(check["unhealthyThreshold"], 3);
}

fn what_has_no_effect_is_named(test: &mut TestContext) {
    let named = [
        (GLOBAL, "true"),
        (WEIGHTED, "pods-per-node"),
        (STRONG, "enabled"),
        ("networking.gke.io/load-balancer-subnet", "inner"),
        ("networking.gke.io/ip-collection-v6", "mine"),
        ("networking.gke.io/l4lb-config", "logs"),
        ("gcp.trimtab.dev/log-rate", "1"),
        ("networking.gke.io/weighted-balancing", "pods-per-node"),
    ];
    let silent = [
        ("cloud.google.com/l4-rbs", "enabled"),
        ("cloud.google.com/neg", "{}"),
        (GROUP_STATUS, "theirs"),
    ];
    let mut manifest = service("web");
    for (key, value) in named.iter().chain(&silent) {
        manifest = manifest.annotated(key, value);
    }
    let web = test.provision(manifest);
    let warnings = web.warnings();
    assert_mentions(warnings, &named.map(|(key, _)| key));
    assert!(!warnings.contains("cloud.google.com"), "{warnings}");
    assert_eq!(web.annotation(GROUP_STATUS), Some("theirs"));

    // Going on without this one would make the Service public.
    test.create(service("slip").annotated("networking.gke.io/load-balancer-typ", "Internal"));
    let slip = await_verdict(test, "slip");
    assert_eq!(slip.condition("Ready", "reason"), "InvalidConfiguration");
}
