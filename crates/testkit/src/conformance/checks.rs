//! Promises 4 and 6: check first, and ignore nothing in silence.

use super::TCP;
use crate::{Case, Cloud, Scene, assert_mentions, cases, json, service};

const IGNORE: &str = "trimtab.dev/ignore";

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        every_bad_value_is_named_and_nothing_is_made,
        a_bad_edit_freezes_what_works,
        an_outage_is_never_taken_for_absence,
        an_unknown_key_is_named_with_the_nearest_known_one,
        another_clouds_marker_for_internal_blocks,
        source_ranges_are_enforced_or_block,
        sctp_is_refused,
    ]
}

fn every_bad_value_is_named_and_nothing_is_made<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&[]);
    let bad = service("bad")
        .annotated("trimtab.dev/scheme", "pub\u{1b}[2Jlic")
        .annotated("trimtab.dev/labels", "team");
    scene.create(bad.annotated("trimtab.dev/paused", &"y".repeat(100_000)));
    let bad = scene.await_reason("bad", "InvalidConfiguration");
    let scheme =
        r#"trimtab.dev/scheme: "pub\u{1b}[2Jlic" is not allowed: use one of external, internal"#;
    assert_mentions(
        bad.message(),
        &[scheme, r#"trimtab.dev/labels: "team""#, "trimtab.dev/paused"],
    );
    assert!(bad.message().len() < 1000);
    scene.assert_at_rest();
    assert_eq!((scene.cloud.writes(), scene.events("bad").len()), (0, 1));
    scene.provision(service("good"));

    scene.edit("bad", json!({"spec": {"type": "ClusterIP"}}));
    scene.await_that("bad", |bad| bad.condition_types().is_empty());
    scene.remove("bad");
}

fn a_bad_edit_freezes_what_works<C: Cloud>(scene: &mut Scene<C>) {
    let before = scene.provision(service("web"));
    let writes = scene.cloud.writes();
    scene.annotate("web", "trimtab.dev/scheme", "public");
    scene.set_ports("web", &["TCP/18443"]);
    scene.await_reason("web", "InvalidConfiguration");
    scene.assert_at_rest();
    let after = scene.get("web");
    assert_eq!((after.ips(), after.condition_types()), (before.ips(), before.condition_types()));
    assert_eq!(scene.cloud.writes(), writes);
    scene.remove("web");
    scene.assert_nothing_left();
}

fn an_outage_is_never_taken_for_absence<C: Cloud>(scene: &mut Scene<C>) {
    let before = scene.provision(service("web"));
    scene.provision(service("leaving"));
    let resources = scene.cloud.resources();
    scene.cloud.set_outage(true);
    scene.delete("leaving");
    scene.create(service("new"));
    for name in ["leaving", "new"] {
        scene.await_reason(name, "CloudError");
    }
    let during = scene.await_reason("web", "CloudError");
    assert_eq!((during.ips(), during.condition_types()), (before.ips(), before.condition_types()));

    scene.cloud.set_outage(false);
    scene.remove("leaving");
    scene.await_reason("new", "UpToDate");
    assert_eq!(scene.await_shape("web", TCP).ips(), before.ips());
    assert_eq!(scene.cloud.resources().len(), resources.len());
}

fn an_unknown_key_is_named_with_the_nearest_known_one<C: Cloud>(scene: &mut Scene<C>) {
    const TYPO: &str = "trimtab.dev/deletion-polcy";
    let foreign = "external-dns.alpha.kubernetes.io/hostname";
    let web =
        scene.provision(service("web").annotated(TYPO, "Retain").annotated(foreign, "example.com"));
    assert_eq!(
        web.warnings(),
        format!("{TYPO} is unknown: did you mean trimtab.dev/deletion-policy?")
    );
    scene.annotate("web", IGNORE, TYPO);
    scene.await_shape("web", TCP);
}

fn another_clouds_marker_for_internal_blocks<C: Cloud>(scene: &mut Scene<C>) {
    const MARKER: &str = "service.beta.kubernetes.io/azure-load-balancer-internal";
    scene.start(&[]);
    scene.create(service("web").annotated(MARKER, "true"));
    assert_mentions(
        scene.await_reason("web", "InvalidConfiguration").message(),
        &[MARKER, "trimtab.dev/scheme"],
    );
    assert_eq!(scene.cloud.writes(), 0);
    scene.annotate("web", "trimtab.dev/scheme", "external");
    scene.await_shape("web", TCP);
}

fn source_ranges_are_enforced_or_block<C: Cloud>(scene: &mut Scene<C>) {
    let ip =
        scene.provision(service("web").spec("loadBalancerSourceRanges", json!(["0.0.0.0/0"]))).ip();
    let writes = scene.cloud.writes();
    scene.edit("web", json!({"spec": {"loadBalancerSourceRanges": [" 10.0.0.1/8 "]}}));
    if C::FILTERS_SOURCES {
        scene.assert_at_rest();
        assert!(scene.cloud.writes() > writes);
    } else {
        let web = scene.await_reason("web", "InvalidConfiguration");
        assert_mentions(web.message(), &["loadBalancerSourceRanges", "10.0.0.0/8", IGNORE]);
        assert_eq!(scene.cloud.ports(ip), ["TCP/18080"]);
        scene.annotate("web", IGNORE, "loadBalancerSourceRanges");
    }
    assert_eq!(scene.await_shape("web", TCP).ips(), [ip]);
}

fn sctp_is_refused<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&[]);
    scene.create(service("web").ports(&["TCP/18080", "SCTP/18081"]));
    assert_mentions(
        scene.await_reason("web", "InvalidConfiguration").message(),
        &["SCTP/18081", "TCP, UDP"],
    );
    assert_eq!(scene.cloud.writes(), 0);
}
