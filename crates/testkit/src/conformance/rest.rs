//! Promise 5: at rest it writes nothing, and drift is repaired.

use crate::{Case, Cloud, Scene, assert_mentions, cases, eventually_eq, service};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Shared:
        a_restart_writes_nothing,
        deleted_listeners_come_back_on_the_same_address,
        a_deleted_load_balancer_comes_back,
    ]
}

fn a_restart_writes_nothing<C: Cloud>(scene: &mut Scene<C>) {
    scene.provision(
        service("web")
            .ports(&["TCP/18080", "UDP/18053"])
            .annotated("trimtab.dev/labels", "team=edge"),
    );
    scene.create(service("bad").annotated("trimtab.dev/scheme", "public"));
    scene.assert_at_rest();
    let (cloud, kubernetes) = (scene.cloud.writes(), scene.proxy.writes());
    scene.start(&[]);
    scene.await_resync();
    assert_eq!((scene.cloud.writes(), scene.proxy.writes()), (cloud, kubernetes));
}

fn deleted_listeners_come_back_on_the_same_address<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    scene.cloud.delete_listeners(ip);
    assert_eq!(scene.await_ports("web", &["TCP/18080"]).ips(), [ip]);
}

fn a_deleted_load_balancer_comes_back<C: Cloud>(scene: &mut Scene<C>) {
    let ip = scene.provision(service("web")).ip();
    let resources = scene.cloud.resources().len();
    scene.cloud.delete_load_balancer(ip);
    scene.await_ports("web", &["TCP/18080"]);
    eventually_eq(|| scene.events("web").len(), 2);
    assert_mentions(&scene.events("web")[1], &["create "]);
    assert_eq!(scene.cloud.resources().len(), resources);
}
