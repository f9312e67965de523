use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_core::testing::Fixture;
use trimtab_core::{Mark, ObjectName, Observed, Owner, Problems, Reason, Retention};
use uuid::Uuid;

use crate::annotations::{CHECK_PORT, EXTERNAL, LISTENER_NAME};
use crate::cloud::Exoscale;
use crate::inventory::Inventory;
use crate::marks::{join_labels, marked_description};
use crate::model::{Labels, ListenerSettings};
use crate::observe::observe_nlb;
use crate::resolve::{Placement, PoolChoice, Resolved};
use crate::resource::Item;

const NLB: Uuid = Uuid::from_u128(1);
const POOL: Uuid = Uuid::from_u128(2);

/// The Service `shop/web`, and the NLB that it is placed on.
struct World {
    service: Value,
    nlb: Option<Value>,
    pool: Uuid,
}

fn owner(cluster: &str, namespace: &str, name: &str) -> Owner {
    Owner::from_stored(cluster.parse().unwrap(), ObjectName::new(namespace, name))
}

fn web() -> Owner {
    owner("test", "shop", "web")
}

impl World {
    /// Each TCP port's node port is 30000 above it.
    fn with_ports(ports: impl IntoIterator<Item = u16>) -> Self {
        let port = |port| json!({"port": port, "nodePort": 30000 + port});
        let ports: Value = ports.into_iter().map(port).collect();
        let service = json!({
            "metadata": {"namespace": "shop", "name": "web", "uid": "uid"},
            "spec": {"type": "LoadBalancer", "ports": ports},
        });
        Self {
            service,
            nlb: None,
            pool: POOL,
        }
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self.service["metadata"]["annotations"][key] = json!(value);
        self
    }

    fn on_nlb(mut self, name: &str, owner: Option<Owner>) -> Self {
        let mark = owner.map(|owner| Mark {
            owner,
            retention: Retention::None,
        });
        self.nlb = Some(json!({
            "id": NLB,
            "name": name,
            "ip": "192.0.2.1",
            "labels": join_labels(&Labels::new(), &Labels::new(), mark.as_ref()),
            "services": [],
        }));
        self
    }

    fn on_own_nlb(self) -> Self {
        self.on_nlb("k8s-uid", Some(web()))
    }

    fn on_shared_nlb(self) -> Self {
        self.annotated(EXTERNAL.key, "true").on_nlb("edge", None)
    }

    fn with_listeners(mut self, owner: &Owner, ports: impl IntoIterator<Item = u16>) -> Self {
        let prefix = if *owner == web() { "uid" } else { "secret" };
        let listeners = self.nlb.as_mut().unwrap()["services"].as_array_mut();
        let listeners = listeners.unwrap();
        for port in ports {
            let node_port = 30000 + port;
            listeners.push(json!({
                "id": Uuid::from_u128(port.into()),
                "name": format!("{prefix}-{port}"),
                "description": marked_description("", owner, None),
                "protocol": "tcp",
                "port": port,
                "target-port": node_port,
                "instance-pool": {"id": POOL},
                "healthcheck": {"port": node_port, "interval": 10, "timeout": 5, "retries": 1},
            }));
        }
        self
    }

    fn stages(&self) -> (Fixture<Exoscale>, Vec<Observed<Item>>, Resolved) {
        let fixture = Fixture::new(serde_json::from_value(self.service.clone()).unwrap());
        let nlbs = serde_json::from_value(self.nlb.iter().cloned().collect()).unwrap();
        let inventory = Inventory::new(nlbs);
        let nlb = inventory.get(NLB).map(Arc::clone);
        let observed = match &nlb {
            Some(marked) => observe_nlb(marked, &inventory, &fixture.context()),
            None => Vec::new(),
        };
        let resolved = Resolved {
            placement: Placement {
                nlb,
                is_external: self.service["metadata"]["annotations"][EXTERNAL.key] == "true",
                ..Placement::default()
            },
            pool: PoolChoice {
                id: self.pool,
                warning: None,
            },
        };
        (fixture, observed, resolved)
    }

    fn plan(&self) -> Result<Vec<String>, Problems> {
        let (fixture, observed, resolved) = self.stages();
        fixture.plan(&observed, resolved)
    }

    #[track_caller]
    fn assert_plan(&self, beginnings: &[&str]) {
        let plan = self.plan().unwrap();
        assert_eq!(plan.len(), beginnings.len(), "{plan:?}");
        for (step, beginning) in plan.iter().zip(beginnings) {
            assert!(step.starts_with(beginning), "{plan:?}");
        }
    }

    #[track_caller]
    fn problem(&self, reason: Reason) -> String {
        let problem = self.plan().unwrap_err().into_iter().next().unwrap();
        assert_eq!(problem.reason, reason, "{problem:?}");
        problem.message
    }

    fn desired_listeners(&self) -> Vec<ListenerSettings> {
        let (fixture, observed, resolved) = self.stages();
        let state = fixture.desire(&observed, resolved).unwrap();
        let resources = state.resources.iter();
        resources
            .filter_map(|desired| desired.resource().as_listener())
            .map(|listener| listener.settings.clone())
            .collect()
    }
}

#[test]
fn a_new_service_gets_an_nlb_and_a_listener_for_each_port() {
    World::with_ports([80, 81]).assert_plan(&[
        "create NLB",
        "create listener TCP/80",
        "create listener TCP/81",
    ]);
}

#[test]
fn a_service_that_is_served_needs_nothing() {
    let world = World::with_ports([80]).on_own_nlb();
    world.with_listeners(&web(), [80]).assert_plan(&[]);
}

#[test]
fn a_shared_nlb_only_gains_listeners() {
    let world = World::with_ports([80]).on_shared_nlb();
    world.assert_plan(&["create listener TCP/80"]);
}

#[test]
fn another_pool_replaces_the_listener_and_keeps_the_nlb() {
    let mut world = World::with_ports([80]).on_own_nlb();
    world.pool = Uuid::from_u128(3);
    let world = world.with_listeners(&web(), [80]);
    world.assert_plan(&["replace listener TCP/80"]);
}

#[test]
fn a_udp_port_is_checked_on_a_tcp_port_or_else_on_kube_proxy() {
    let mut world = World::with_ports([53, 80]);
    world.service["spec"]["ports"][0]["protocol"] = json!("UDP");
    let udp = &world.desired_listeners()[0];
    assert_eq!(udp.name, "uid-53-udp");
    assert_eq!(udp.healthcheck.port, Some(30080));

    world.service["spec"]["ports"][1]["protocol"] = json!("UDP");
    let check = &world.desired_listeners()[0].healthcheck;
    assert_eq!(check.port, Some(10256));
    assert_eq!(check.uri.as_deref(), Some("/healthz"));
}

#[test]
fn a_new_port_opens_before_the_old_one_closes_unless_the_nlb_is_full() {
    let neighbour = owner("test", "shop", "api");
    let world = World::with_ports([81]).on_shared_nlb();
    let world = world.with_listeners(&web(), [80]);
    let world = world.with_listeners(&neighbour, 101..=108);
    world.assert_plan(&["create listener TCP/81", "delete listener TCP/80"]);
    let world = world.with_listeners(&neighbour, [109]);
    world.assert_plan(&["delete listener TCP/80", "create listener TCP/81"]);
}

#[test]
fn ports_that_do_not_fit_beside_others_are_a_conflict() {
    let world = World::with_ports([80, 81]).on_shared_nlb();
    let world = world.with_listeners(&owner("test", "shop", "api"), 101..=109);
    assert!(world.problem(Reason::Conflict).contains("others hold 9"));
}

#[test]
fn a_clash_names_the_holder_only_within_the_namespace() {
    let clash_with = |holder: Owner, port| {
        let world = World::with_ports([port]).annotated(LISTENER_NAME.key, "secret-80");
        let world = world.on_shared_nlb().with_listeners(&holder, [80]);
        world.problem(Reason::Conflict)
    };
    for port in [80, 81] {
        let message = clash_with(owner("test", "shop", "api"), port);
        assert!(message.contains("of shop/api"), "{message}");
        let message = clash_with(owner("test", "bank", "api"), port);
        assert!(!message.contains("bank"), "{message}");
        assert!(!message.contains("secret"), "{message}");
    }
    let message = clash_with(owner("old", "shop", "web"), 80);
    assert!(message.contains("--cluster-id"), "{message}");
}

#[test]
fn an_nlb_in_error_is_replaced_only_if_it_never_had_an_address() {
    let mut world = World::with_ports([80]).on_own_nlb();
    world.nlb.as_mut().unwrap()["state"] = json!("error");
    let message = world.problem(Reason::CloudError);
    assert!(message.contains("is kept for its address"), "{message}");
    world.nlb.as_mut().unwrap()["ip"] = Value::Null;
    world.assert_plan(&["replace NLB", "create listener TCP/80"]);
}

#[test]
fn an_update_is_marked_only_if_the_old_listener_has_stopped_working() {
    let interrupts = |edit: fn(&mut World)| {
        let world = World::with_ports([80]).on_own_nlb();
        let mut world = world.with_listeners(&web(), [80]);
        edit(&mut world);
        world.assert_plan(&["update listener TCP/80"]);
        world.plan().unwrap()[0].contains("[interrupts traffic]")
    };
    assert!(interrupts(|world| {
        world.service["spec"]["externalTrafficPolicy"] = json!("Local");
        world.service["spec"]["healthCheckNodePort"] = json!(32000);
    }));
    assert!(interrupts(|world| {
        world.nlb.as_mut().unwrap()["services"][0]["healthcheck"]["port"] = json!(32000);
    }));
    assert!(interrupts(|world| {
        world.service["spec"]["ports"][0]["nodePort"] = json!(31000);
    }));
    assert!(!interrupts(|world| {
        world.service["metadata"]["annotations"][CHECK_PORT.key] = json!("8443");
    }));
}
