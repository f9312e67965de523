//! `orphans` deletes what is left over, and nothing else.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::{Case, Cloud, Outcome, TestContext, assert_mentions, cases, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        only_this_clusters_orphans_are_deleted,
        the_last_orphan_takes_what_was_shared,
        a_service_that_returns_keeps_its_resources,
    ]
}

/// Takes the Service away behind the controller's back.
fn abandon<C: Cloud>(test: &mut TestContext<C>, name: &str) {
    test.kill();
    test.edit(name, json!({"metadata": {"finalizers": null}}));
    test.remove(name);
}

fn only_this_clusters_orphans_are_deleted<C: Cloud>(test: &mut TestContext<C>) {
    test.start(&["--cluster-id=other"]);
    test.provision(service("theirs"));
    abandon(test, "theirs");
    let retained = test
        .provision(service("retained").annotated("trimtab.dev/deletion-policy", "Retain"))
        .ip();
    test.remove("retained");
    test.provision(service("alive"));
    let before = test.cloud.resources();
    test.provision(service("gone"));
    abandon(test, "gone");
    let writes = test.cloud.writes();
    let orphans = |flags: &[&str]| test.command(&[&["orphans"], flags].concat());

    let list = Outcome::of(&mut orphans(&[])).expect(0);
    assert_mentions(
        &list,
        &[
            "/gone is gone",
            "· orphaned",
            "/retained is gone",
            "· retained",
        ],
    );
    assert!(
        !list.contains("theirs") && !list.contains("alive"),
        "{list}"
    );
    for answer in ["", "no\n"] {
        assert_mentions(
            &Outcome::given(&mut orphans(&["--delete"]), answer).expect(1),
            &["/gone is gone", "nothing is deleted"],
        );
    }
    for unreadable in ["/services", "/services/gone"] {
        test.proxy.refuse(Some(unreadable));
        Outcome::of(&mut orphans(&["--delete", "--yes"])).assert_refused(&["cannot"]);
    }
    test.proxy.refuse(None);
    assert_eq!(test.cloud.writes(), writes);

    assert_mentions(
        &Outcome::given(&mut orphans(&["--delete"]), " Yes\r\n").expect(0),
        &["Deleted: "],
    );
    assert_eq!(
        BTreeSet::from_iter(test.cloud.resources()),
        BTreeSet::from_iter(before)
    );
    assert_eq!(test.provision(service("retained")).ip(), retained);
}

fn the_last_orphan_takes_what_was_shared<C: Cloud>(test: &mut TestContext<C>) {
    let edge = test.cloud.add_load_balancer("edge");
    test.provision(service("first"));
    test.provision(edge.map_or(service("second"), |_| {
        service("second").annotated("trimtab.dev/load-balancer", "edge")
    }));
    abandon(test, "first");
    abandon(test, "second");
    Outcome::of(&mut test.command(&["orphans", "--delete", "--yes"])).expect(0);
    test.assert_nothing_left();
    assert!(edge.is_none_or(|ip| test.cloud.ports(ip) == ["TCP/16443"]));
}

fn a_service_that_returns_keeps_its_resources<C: Cloud>(test: &mut TestContext<C>) {
    test.provision(service("web"));
    abandon(test, "web");
    let writes = test.cloud.writes();
    let mut command = test.command(&["orphans", "--delete"]);
    let mut asking = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(asking.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_mentions(&lines.next().unwrap(), &["Delete them?"]);
    test.create(service("web"));
    asking.stdin.take().unwrap().write_all(b"yes\n").unwrap();
    assert_mentions(&lines.next().unwrap(), &["the Service exists again"]);
    assert_eq!(
        (asking.wait().unwrap().code(), test.cloud.writes()),
        (Some(1), writes)
    );
}
