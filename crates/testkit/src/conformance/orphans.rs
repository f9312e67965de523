//! `orphans` deletes what is left over, and nothing else.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::{Case, Cloud, Outcome, Scene, assert_mentions, cases, json, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        only_this_clusters_orphans_are_deleted,
        the_last_orphan_takes_what_was_shared,
        a_service_that_returns_keeps_its_resources,
    ]
}

/// Takes the Service away behind the controller's back.
fn abandon<C: Cloud>(scene: &mut Scene<C>, name: &str) {
    scene.kill();
    scene.edit(name, json!({"metadata": {"finalizers": null}}));
    scene.remove(name);
}

fn only_this_clusters_orphans_are_deleted<C: Cloud>(scene: &mut Scene<C>) {
    scene.start(&["--cluster-id=other"]);
    scene.provision(service("theirs"));
    abandon(scene, "theirs");
    let retained = scene
        .provision(service("retained").annotated("trimtab.dev/deletion-policy", "Retain"))
        .ip();
    scene.remove("retained");
    scene.provision(service("alive"));
    let before = scene.cloud.resources();
    scene.provision(service("gone"));
    abandon(scene, "gone");
    let (writes, orphans) =
        (scene.cloud.writes(), |flags: &[&str]| scene.command(&[&["orphans"], flags].concat()));

    let list = Outcome::of(&mut orphans(&[])).expect(0);
    assert_mentions(&list, &["/gone is gone", "· orphaned", "/retained is gone", "· retained"]);
    assert!(!list.contains("theirs") && !list.contains("alive"), "{list}");
    for answer in ["", "no\n"] {
        assert_mentions(
            &Outcome::given(&mut orphans(&["--delete"]), answer).expect(1),
            &["/gone is gone", "nothing is deleted"],
        );
    }
    for unreadable in ["/services", "/services/gone"] {
        scene.proxy.refuse(Some(unreadable));
        Outcome::of(&mut orphans(&["--delete", "--yes"])).assert_refused(&["cannot"]);
    }
    scene.proxy.refuse(None);
    assert_eq!(scene.cloud.writes(), writes);

    assert_mentions(
        &Outcome::given(&mut orphans(&["--delete"]), " Yes\r\n").expect(0),
        &["Deleted: "],
    );
    assert_eq!(BTreeSet::from_iter(scene.cloud.resources()), BTreeSet::from_iter(before));
    assert_eq!(scene.provision(service("retained")).ip(), retained);
}

fn the_last_orphan_takes_what_was_shared<C: Cloud>(scene: &mut Scene<C>) {
    let edge = scene.cloud.add_load_balancer("edge");
    scene.provision(service("first"));
    scene.provision(edge.map_or(service("second"), |_| {
        service("second").annotated("trimtab.dev/load-balancer", "edge")
    }));
    abandon(scene, "first");
    abandon(scene, "second");
    Outcome::of(&mut scene.command(&["orphans", "--delete", "--yes"])).expect(0);
    scene.assert_nothing_left();
    assert!(edge.is_none_or(|ip| scene.cloud.ports(ip) == ["TCP/16443"]));
}

fn a_service_that_returns_keeps_its_resources<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(service("web"));
    abandon(scene, "web");
    let (writes, mut command) = (scene.cloud.writes(), scene.command(&["orphans", "--delete"]));
    let mut asking =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(asking.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_mentions(&lines.next().unwrap(), &["Delete them?"]);
    scene.create(service("web"));
    asking.stdin.take().unwrap().write_all(b"yes\n").unwrap();
    assert_mentions(&lines.next().unwrap(), &["the Service exists again"]);
    assert_eq!((asking.wait().unwrap().code(), scene.cloud.writes()), (Some(1), writes));
}
