//! A stand-in for the vendor's controller, which acts on a Service when a case tells it to.

use trimtab_simulator_exoscale::{Account, Simulator};
use trimtab_testkit::{Cloud, Kube, Service, TestContext, Value, json};

use crate::names::{EXTERNAL, ID, LISTENER_NAME, NAME, POOL_ID};

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

fn client<C: Cloud>(test: &TestContext<C>) -> Kube {
    let kube = &test.cluster.kube;
    kube.acting_as("exoscale-cloud-controller-manager")
}

fn name_of(service: &Service) -> &str {
    service.0["metadata"]["name"].as_str().unwrap()
}

fn ports_of(service: &Service) -> &[Value] {
    service.0["spec"]["ports"].as_array().unwrap()
}

fn protocol_of(port: &Value) -> String {
    port["protocol"].as_str().unwrap().to_lowercase()
}

/// Builds a new Service's NLB, and returns the Service as that leaves it.
pub fn serve<C: Cloud>(
    test: &TestContext<C>,
    api: &Simulator,
    pool: &str,
    service: &Service,
) -> Service {
    let nlb = api.with(|account| build(account, pool, service));
    let path = test.path(name_of(service));
    let metadata =
        json!({"finalizers": [FINALIZER], "annotations": {ID: nlb["id"], POOL_ID: pool}});
    let status = json!({"loadBalancer": {"ingress": [{"ip": nlb["ip"]}]}});
    client(test).merge_lists(&path, &json!({"metadata": metadata}));
    client(test).merge(&format!("{path}/status"), &json!({"status": status}));
    test.get(name_of(service))
}

fn build(account: &mut Account, pool: &str, service: &Service) -> Value {
    let uid = service.uid();
    let id = account.add_nlb(service.annotation(NAME).unwrap_or(&format!("k8s-{uid}")));
    for (index, port) in ports_of(service).iter().enumerate() {
        let number = port["port"].as_u64().unwrap() as u16;
        let protocol = protocol_of(port);
        let name = match service.annotation(LISTENER_NAME) {
            Some(name) => name.to_owned(),
            None if protocol == "udp" => format!("{uid}-{number}-udp"),
            None => format!("{uid}-{number}"),
        };
        account.add_service(&id, &name, number, service.node_port(index), pool);
        account.services_mut(&id).unwrap()[index]["protocol"] = json!(protocol);
    }
    account.nlb_mut(&id).cloned().unwrap()
}

/// Does what it does for a Service that is in its queue and is not, or no longer, one of its own.
///
/// It follows the ID annotation, and deletes the listeners on the Service's ports. The NLB goes too
/// if it is then empty and not external.
pub fn clean_up<C: Cloud>(test: &TestContext<C>, api: &Simulator, name: &str) {
    let service = test.get(name);
    if let Some(id) = service.annotation(ID) {
        api.with(|account| delete(account, id, &service));
    }
    let mut finalizers = service.finalizers();
    if finalizers.contains(&FINALIZER) {
        finalizers.retain(|finalizer| *finalizer != FINALIZER);
        let patch = json!({"metadata": {"finalizers": finalizers}});
        client(test).merge(&test.path(name), &patch);
    }
}

pub fn delete(account: &mut Account, id: &str, service: &Service) {
    let Some(listeners) = account.services_mut(id) else {
        return;
    };
    for port in ports_of(service) {
        listeners.retain(|listener| {
            listener["port"] != port["port"] || listener["protocol"] != protocol_of(port)
        });
    }
    let external = service.annotation(EXTERNAL).unwrap_or_default();
    if listeners.is_empty() && !external.eq_ignore_ascii_case("true") {
        account.nlbs.retain(|nlb| nlb["id"] != id);
    }
}
