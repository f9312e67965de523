//! What is shipped in `deploy/` fits the binary.

use regex::Regex;

use crate::{
    Case, Cloud, Outcome, TestContext, Value, assert_mentions, cases, chart, eventually_eq, json,
    service,
};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared: the_charts_pod_is_restricted_and_its_flags_exist, alerts_and_the_dashboard_use_metrics_that_exist]
}

fn the_charts_pod_is_restricted_and_its_flags_exist<C: Cloud>(test: &mut TestContext<C>) {
    let all_flags = "loadBalancerClasses={example.com/a},defaultClass=true,clusterId=prod,resourceConditions=false,\
        defaultDeletionPolicy=Retain,allowBorrow={a=b*},paused=true,resync=1m,concurrency=8,logFormat=json,httpPort=9090,\
        gateway.enabled=true,gcp.nodeTags={a},gcp.autoneg=true,gcp.manageNegs=true,gcp.namespaces={a},gcp.maxRatePerEndpoint=10,\
        gcp.customServiceNames=false,aws.vpcId=vpc-0123456789abcdef0,aws.clusterName=prod,aws.defaultScheme=external";
    let render = |values: &str| {
        test.cluster.helm(&[
            "template",
            "--show-only=templates/deployment.yaml",
            "--set",
            C::CHART_VALUES,
            "--set",
            values,
        ])
    };
    assert_mentions(&render("replicsa=2").expect(1), &["replicsa"]);
    let deployment: Value = serde_saphyr::from_str(&render(all_flags).expect(0)).unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(
        deployment["spec"]["replicas"],
        if C::CHART_VALUES.contains("mock") {
            1
        } else {
            2
        }
    );

    let (kube, namespace) = (
        &test.cluster.kube,
        format!("/api/v1/namespaces/{}", test.namespace),
    );
    kube.merge(
        &namespace,
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let admits = |spec: &Value| {
        let pod = json!({"metadata": {"name": "trimtab"}, "spec": spec});
        kube.send(
            reqwest::Method::POST,
            &format!("{namespace}/pods?dryRun=All"),
            "application/json",
            Some(&pod),
        )
        .unwrap()
        .0
    };
    eventually_eq(
        || admits(&json!({"containers": [{"name": "root", "image": "any"}]})),
        403,
    );
    assert_eq!(admits(pod), 201);

    // Only flags that all parse let it get as far as the kubeconfig.
    let arguments: Vec<_> = pod["containers"][0]["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap())
        .collect();
    Outcome::of(test.command(&arguments).arg("--kubeconfig=absent"))
        .assert_refused(&["--kubeconfig absent"]);
}

fn alerts_and_the_dashboard_use_metrics_that_exist<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    test.await_resync();
    let (_, metrics) = test.controller().get("/metrics");
    let metric_name = Regex::new(r"trimtab_\w+").unwrap();
    for file in ["files/alerts.yaml", "../monitoring/dashboard.json"] {
        let text = std::fs::read_to_string(chart::directory().join(file)).unwrap();
        let used: Vec<_> = metric_name
            .find_iter(&text)
            .map(|it| it.as_str().to_owned())
            .collect();
        assert!(used.len() > 3, "{file}");
        for name in used {
            assert!(
                metrics
                    .lines()
                    .any(|line| line.split(['{', ' ']).next() == Some(&name)),
                "{file} uses {name}"
            );
        }
    }
    let unhealthy = |test: &mut TestContext<C>| {
        test.controller()
            .metric("trimtab_services_without_healthy_backend")
    };
    eventually_eq(
        || {
            unhealthy(test)
                == f64::from(test.get("web").condition("BackendsHealthy", "status") == "False")
        },
        true,
    );
}
