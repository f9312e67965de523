//! What the mock plans for a Service, given a state.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_core::testing::Fixture;
use trimtab_core::{IpFamily, Lending, Problems};

use crate::observe::View;
use crate::provider::{Mock, Resolved};
use crate::state::State;

/// The Service `shop/web` on TCP port 80, with these annotations and further fields of its spec.
fn service(annotations: Value, mut spec: Value) -> Fixture<Mock> {
    spec["type"] = json!("LoadBalancer");
    spec["ports"] = json!([{"port": 80, "nodePort": 30080}]);
    let service = json!({
        "metadata": {"namespace": "shop", "name": "web", "annotations": annotations},
        "spec": spec,
    });
    Fixture::new(serde_json::from_value(service).unwrap())
}

fn with_node(fixture: Fixture<Mock>, ip: &str) -> Fixture<Mock> {
    let node = json!({
        "metadata": {"name": ip},
        "status": {"addresses": [{"type": "InternalIP", "address": ip}]},
    });
    fixture.with_node(serde_json::from_value(node).unwrap())
}

fn annotated(key: &str, value: &str) -> Fixture<Mock> {
    with_node(service(json!({key: value}), json!({})), "10.0.0.1")
}

/// All that a Service `web` of this namespace has once it is ready. IDs start with the namespace.
fn served(namespace: &str, ip: &str) -> Vec<Value> {
    let id = |kind: &str| format!("{namespace}-{kind}");
    let entry = |kind: &str, spec: Value| {
        json!({
            "id": id(kind),
            "name": format!("{namespace}.web"),
            "spec": spec,
            "mark": {"cluster": "test", "namespace": namespace, "name": "web", "retention": "none"},
        })
    };
    let address = json!({"kind": "address", "ip": ip, "scheme": "external"});
    let load_balancer = json!({"kind": "loadBalancer", "address": id("ip")});
    let listener = json!({
        "kind": "listener",
        "loadBalancer": id("lb"),
        "protocol": "TCP",
        "port": 80,
        "targetPort": 30080,
        "pool": id("pool"),
        "healthCheck": "check",
    });
    vec![
        entry("ip", address),
        entry("lb", load_balancer),
        entry("pool", json!({"kind": "pool", "members": ["10.0.0.1"]})),
        entry("listener", listener),
    ]
}

fn plan(fixture: &Fixture<Mock>, mut entries: Vec<Value>) -> Result<Vec<String>, Problems> {
    entries.push(json!({"id": "check", "spec": {"kind": "healthCheck"}, "sharedBy": "test"}));
    let document = json!({"version": 1, "resources": entries});
    let state = Arc::new(State::new(serde_json::from_value(document).unwrap()).unwrap());
    let view = View {
        state: &state,
        context: &fixture.context(),
    };
    let observed = view.observe(&BTreeSet::new());
    let resolved = Resolved {
        state,
        pool_families: vec![IpFamily::IPv4],
    };
    fixture.plan(&observed, resolved)
}

fn own() -> Vec<Value> {
    served("shop", "127.0.10.1")
}

fn neighbours() -> Vec<Value> {
    served("bank", "127.0.10.2")
}

#[test]
fn a_new_service_gets_its_listener_last() {
    let fixture = with_node(service(json!({}), json!({})), "10.0.0.1");
    assert_eq!(
        plan(&fixture, Vec::new()).unwrap(),
        [
            "create external IPv4 address",
            "create pool",
            "create load balancer on external IPv4 address",
            "create IPv4 listener TCP/80",
        ]
    );
    assert_eq!(plan(&fixture, own()).unwrap(), [""; 0]);
}

#[test]
fn members_stay_until_they_have_a_successor() {
    let fixture = service(json!({}), json!({}));
    assert_eq!(plan(&fixture, own()).unwrap(), [""; 0]);
    assert_eq!(
        plan(&with_node(fixture, "10.0.0.2"), own()).unwrap(),
        [r#"update pool (members: +"10.0.0.2" -"10.0.0.1")"#]
    );
}

#[test]
fn a_pool_is_swapped_in_place() {
    let mut entries = own();
    entries.push(json!({"id": "green", "spec": {"kind": "pool", "members": ["10.0.0.9"]}}));
    assert_eq!(
        plan(&annotated("trimtab.dev/pool", "green"), entries).unwrap(),
        [
            r#"update IPv4 listener TCP/80 (pool: "shop-pool" → "green")"#,
            "delete pool",
        ]
    );
}

#[test]
fn what_another_namespace_has_is_refused_and_never_suggested() {
    for kind in ["load-balancer", "address", "pool"] {
        let key = format!("trimtab.dev/{kind}");
        let refusal = plan(&annotated(&key, "bank.web"), neighbours()).unwrap_err();
        assert!(refusal.to_string().contains("may not use"), "{refusal}");
        let missing = plan(&annotated(&key, "bank.wbe"), neighbours()).unwrap_err();
        assert!(!missing.to_string().contains("bank.web"), "{missing}");
    }
}

#[test]
fn a_port_conflict_on_a_lent_load_balancer_names_no_other_namespace() {
    let mut fixture = annotated("trimtab.dev/load-balancer", "bank-lb");
    fixture.settings.lending = Lending(vec!["shop=bank-lb".parse().unwrap()]);
    assert_eq!(
        plan(&fixture, neighbours()).unwrap_err().to_string(),
        "TCP/80 is held by a listener of another namespace or cluster: use another port"
    );
}

#[test]
fn a_family_that_the_address_pool_lacks_blocks_only_if_it_is_required() {
    let dual_stack = |policy: &str| {
        let spec = json!({"ipFamilies": ["IPv4", "IPv6"], "ipFamilyPolicy": policy});
        plan(&service(json!({}), spec), own())
    };
    assert_eq!(dual_stack("PreferDualStack").unwrap(), [""; 0]);
    assert_eq!(
        dual_stack("RequireDualStack").unwrap_err().to_string(),
        "spec.ipFamilies cannot be honoured: --address-pool has no IPv6 range"
    );
}
