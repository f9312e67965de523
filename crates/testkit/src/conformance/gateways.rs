//! A Gateway is served on every cloud, and its class says truly what that cloud can do.

use crate::gateways::*;
use crate::{Case, Cloud, TestContext, assert_mentions, cases, eventually_eq, json};

pub(super) fn cases<C: Cloud>() -> impl Iterator<Item = Case<C>> {
    cases![Alone: a_gateway_is_served_and_leaves_nothing]
}

fn a_gateway_is_served_and_leaves_nothing<C: Cloud>(test: &mut TestContext<C>) {
    test.open();
    let ip = test.serve_blue().ip();
    assert_eq!(test.cloud.ports(ip), ["TCP/18080"]);
    test.gateway(listeners(&["TCP/18080", "UDP/18053"]));
    test.await_gateway("Programmed", "True");
    assert_eq!(test.cloud.ports(ip), ["TCP/18080", "UDP/18053"]);
    let shown = test.get(SERVICE).0["status"]["loadBalancer"]["ingress"][0].take();
    let address = shown.get("ip").unwrap_or(&shown["hostname"]);
    assert_eq!(
        test.status("Gateway", "edge")["addresses"][0]["value"],
        *address
    );

    // A canary either works or is refused. Either way, blue goes on serving on the same ports.
    test.backend("green", "TCP", "10.1.1.1:8080");
    test.put(
        "TCPRoute",
        "web",
        weighted_route(&[("blue", 99), ("green", 1)]),
    );
    if C::SPLITS_TRAFFIC {
        test.await_route("TCPRoute", "web", "Accepted", "True");
        eventually_eq(|| test.weights(), "10.1.0.1:99 10.1.1.1:1");
        test.await_gateway("Programmed", "True");
    } else {
        let message = test.await_route("TCPRoute", "web", "Accepted", "False UnsupportedValue");
        assert_mentions(&message, &[C::NAME, "tcp-18080 stays"]);
    }
    test.assert_at_rest();
    assert_eq!(test.endpoints()[0], "tcp-18080 10.1.0.1:8080");
    assert_eq!(test.cloud.ports(ip), ["TCP/18080", "UDP/18053"]);

    // The feature is listed exactly if the cloud honours static addresses.
    let features = test.status("GatewayClass", "trimtab")["supportedFeatures"].take();
    let is_listed = items(&features).contains(&json!({"name": "GatewayStaticAddresses"}));
    test.gateway(json!({"addresses": [{"value": "192.0.2.1"}]}));
    let message = test.await_gateway("Programmed", "False AddressNotUsable");
    assert_eq!(
        is_listed,
        !message.contains("cannot be honoured"),
        "{message}"
    );

    test.discard("Gateway", "edge");
    eventually_eq(|| test.find("Service", SERVICE), None);
    test.assert_nothing_left();
}
