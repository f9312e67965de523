//! Check first, and ignore nothing in silence.

use std::net::IpAddr;

use super::TCP;
use crate::{Case, Cloud, TestContext, assert_mentions, cases, eventually_eq, json, service};

const IGNORE: &str = "trimtab.dev/ignore";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        every_bad_value_is_named_and_nothing_is_made,
        a_bad_edit_freezes_what_works,
        an_outage_is_never_taken_for_absence,
        an_unknown_key_is_named_with_the_nearest_known_one,
        another_clouds_marker_for_internal_blocks,
        source_ranges_are_enforced,
        source_ranges_block_where_they_cannot_be_enforced,
        a_reference_that_the_cloud_lacks_blocks,
        sctp_is_refused,
    ]
}

fn every_bad_value_is_named_and_nothing_is_made<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&[]);
    let bad = service("bad")
        .annotated("trimtab.dev/scheme", "pub\u{1b}[2Jlic")
        .annotated("trimtab.dev/labels", "team");
    test.create(bad.annotated("trimtab.dev/paused", &"y".repeat(100_000)));
    let bad = test.await_reason("bad", "InvalidConfiguration");
    let scheme =
        r#"trimtab.dev/scheme: "pub\u{1b}[2Jlic" is not allowed: use one of external, internal"#;
    assert_mentions(
        bad.message(),
        &[
            scheme,
            r#"trimtab.dev/labels: "team""#,
            "trimtab.dev/paused",
        ],
    );
    assert!(bad.message().len() < 1000);
    test.assert_at_rest();
    assert_eq!((test.cloud.writes(), test.events("bad").len()), (0, 1));
    test.provision(service("good"));

    test.edit("bad", json!({"spec": {"type": "ClusterIP"}}));
    test.await_that("bad", |bad| bad.condition_types().is_empty());
    test.remove("bad");
}

fn a_bad_edit_freezes_what_works<C: Cloud>(test: &mut TestContext<C>) {
    let before = test.provision(service("web"));
    let writes = test.cloud.writes();
    test.annotate("web", "trimtab.dev/scheme", "public");
    test.set_ports("web", &["TCP/18443"]);
    test.await_reason("web", "InvalidConfiguration");
    test.assert_at_rest();
    let after = test.get("web");
    assert_eq!(
        (after.ips(), after.condition_types()),
        (before.ips(), before.condition_types())
    );
    assert_eq!(test.cloud.writes(), writes);
    test.remove("web");
    test.assert_nothing_left();
}

fn an_outage_is_never_taken_for_absence<C: Cloud>(test: &mut TestContext<C>) {
    let before = test.provision(service("web"));
    test.provision(service("leaving"));
    let resources = test.cloud.resources();
    test.cloud.set_outage(true);
    test.delete("leaving");
    test.create(service("new"));
    for name in ["leaving", "new"] {
        test.await_reason(name, "CloudError");
    }
    test.await_resync();
    let during = test.await_reason("web", "CloudError");
    assert_eq!(
        (during.ips(), during.condition_types()),
        (before.ips(), before.condition_types())
    );

    test.cloud.set_outage(false);
    test.remove("leaving");
    test.await_reason("new", "UpToDate");
    assert_eq!(test.await_shape("web", TCP).ips(), before.ips());
    assert_eq!(test.cloud.resources().len(), resources.len());
}

fn an_unknown_key_is_named_with_the_nearest_known_one<C: Cloud>(test: &mut TestContext<C>) {
    const TYPO: &str = "trimtab.dev/deletion-polcy";
    let foreign = "external-dns.alpha.kubernetes.io/hostname";
    let web = test.provision(
        service("web")
            .annotated(TYPO, "Retain")
            .annotated(foreign, "example.com"),
    );
    assert_eq!(
        web.warnings(),
        format!("{TYPO} is unknown: did you mean trimtab.dev/deletion-policy?")
    );
    test.annotate("web", IGNORE, TYPO);
    test.await_shape("web", TCP);
}

fn another_clouds_marker_for_internal_blocks<C: Cloud>(test: &mut TestContext<C>) {
    const MARKER: &str = "service.beta.kubernetes.io/azure-load-balancer-internal";
    test.start(&[]);
    test.create(service("web").annotated(MARKER, "true"));
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &[MARKER, "trimtab.dev/scheme"],
    );
    assert_eq!(test.cloud.writes(), 0);
    test.annotate("web", "trimtab.dev/scheme", "external");
    test.await_shape("web", TCP);
}

fn set_source_ranges<C: Cloud>(test: &TestContext<C>, ranges: &[&str]) {
    test.edit("web", json!({"spec": {"loadBalancerSourceRanges": ranges}}));
}

fn source_ranges_are_enforced<C: Cloud>(test: &mut TestContext<C>) {
    if !C::FILTERS_SOURCES {
        return test.skip("the cloud cannot filter by source");
    }
    let ip = test.provision(service("web")).ip();
    let admitted = |test: &TestContext<C>| {
        let clients = [[10, 1, 2, 3], [192, 0, 2, 7], [198, 51, 100, 7]];
        clients.map(|client| test.cloud.admits(ip, IpAddr::from(client)))
    };
    assert_eq!(admitted(test), [true, true, true]);
    for (ranges, expected) in [
        (&[" 10.0.0.1/8 "][..], [true, false, false]),
        (&["192.0.2.0/24", "198.51.100.7/32"], [false, true, true]),
        (&[], [true, true, true]),
    ] {
        set_source_ranges(test, ranges);
        eventually_eq(|| admitted(test), expected);
    }
    assert_eq!(test.await_shape("web", TCP).ips(), [ip]);
}

fn source_ranges_block_where_they_cannot_be_enforced<C: Cloud>(test: &mut TestContext<C>) {
    if C::FILTERS_SOURCES {
        return test.skip("the cloud filters by source");
    }
    let open = service("web").spec("loadBalancerSourceRanges", json!(["0.0.0.0/0"]));
    let ip = test.provision(open).ip();
    set_source_ranges(test, &[" 10.0.0.1/8 "]);
    let web = test.await_reason("web", "InvalidConfiguration");
    assert_mentions(
        web.message(),
        &["loadBalancerSourceRanges", "10.0.0.0/8", IGNORE],
    );
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    test.annotate("web", IGNORE, "loadBalancerSourceRanges");
    assert_eq!(test.await_shape("web", TCP).ips(), [ip]);
}

/// The cloud has either no such kind of resource, or none of this name.
fn a_reference_that_the_cloud_lacks_blocks<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&[]);
    for name in ["pool", "load-balancer", "address"] {
        let key = format!("trimtab.dev/{name}");
        test.create(service(name).annotated(&key, "absent"));
        let blocked = test.await_that(name, |service| {
            service.condition("Ready", "status") == "False"
        });
        assert_mentions(blocked.message(), &[&key, "absent"]);
    }
    assert_eq!(test.cloud.writes(), 0);
}

fn sctp_is_refused<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&[]);
    test.create(service("web").ports(&["TCP/18080", "SCTP/18081"]));
    assert_mentions(
        test.await_reason("web", "InvalidConfiguration").message(),
        &["SCTP/18081", "TCP, UDP"],
    );
    assert_eq!(test.cloud.writes(), 0);
}
