//! Names in the cloud, stored format 1, and those that AWS's controller derives.

use trimtab_core::request::Scheme;
use trimtab_core::{ClusterId, Digest, ObjectName, Owner};

const OUR_GATE: &str = "target-health.trimtab.dev/";
/// The vendor's webhook adds one for each target group, named after it.
const VENDOR_GATE: &str = "target-health.elbv2.k8s.aws/";
pub(crate) const GATE_PREFIXES: &[&str] = &[OUR_GATE, VENDOR_GATE];
/// How the names of the target groups start that a Service may own.
pub(crate) const GROUP_PREFIXES: [&str; 2] = ["tt1-", "k8s-"];

fn digits(text: &str, count: usize) -> String {
    Digest::of(text).to_string().chars().take(count).collect()
}

fn readable(service: &ObjectName) -> String {
    let short = |text: &str| {
        text.chars()
            .filter(char::is_ascii_alphanumeric)
            .take(8)
            .collect::<String>()
    };
    format!("{}-{}", short(&service.namespace), short(&service.name))
}

pub(crate) fn scheme_word(scheme: Scheme) -> &'static str {
    if scheme == Scheme::Internal {
        "internal"
    } else {
        "internet-facing"
    }
}

pub(crate) fn balancer(owner: &Owner, scheme: Scheme) -> String {
    format!(
        "tt1-{}-{}",
        readable(&owner.object),
        digits(&format!("{}/{scheme}", owner.digest()), 10)
    )
}

/// Lets a Service's target groups be found without reading the tags of everyone else's.
pub(crate) fn group_prefix(owner: &Owner) -> String {
    format!("tt1-{}-", owner.digest())
}

/// `fixed` is all that cannot change, so that a successor can exist beside the group.
pub(crate) fn group(owner: &Owner, port: u16, fixed: &str) -> String {
    format!("{}{port}-{}", group_prefix(owner), digits(fixed, 5))
}

pub(crate) fn security_group(owner: &Owner) -> String {
    format!("tt1-{}-{}", readable(&owner.object), owner.digest())
}

pub(crate) fn backend_group(cluster: &ClusterId) -> String {
    format!("tt1-backend-{cluster}")
}

pub(crate) fn vendor_prefix(service: &ObjectName) -> String {
    format!("k8s-{}-", readable(service))
}

pub(crate) fn vendor_balancer(
    cluster: &str,
    service: &ObjectName,
    uid: &str,
    scheme: Scheme,
) -> String {
    vendor_prefix(service) + &digits(&format!("{cluster}{uid}{}", scheme_word(scheme)), 10)
}

pub(crate) fn is_gate_of(service: &ObjectName, gate: &str) -> bool {
    gate.strip_prefix(OUR_GATE) == Some(&service.name)
        || gate
            .strip_prefix(VENDOR_GATE)
            .is_some_and(|group| group.starts_with(&vendor_prefix(service)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(namespace: &str, name: &str) -> ObjectName {
        ObjectName {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    #[test]
    fn the_vendors_name_is_derived_as_the_vendor_does() {
        let uid = "11111111-2222-3333-4444-555555555555";
        let name = vendor_balancer(
            "demo",
            &service("kube-system", "my-web"),
            uid,
            Scheme::Internal,
        );
        assert_eq!(name, "k8s-kubesyst-myweb-43a9c8fa8e");
    }

    #[test]
    fn format_1_of_names_stays_and_fits() {
        let owner = Owner {
            cluster: "prod".parse().unwrap(),
            object: service("shop", "web"),
        };
        assert_eq!(
            balancer(&owner, Scheme::Internal),
            "tt1-shop-web-9d5a1ca826"
        );
        assert_eq!(group(&owner, 80, "abc"), "tt1-63bb647e76dc9d3c-80-ba781");
        assert_eq!(security_group(&owner), "tt1-shop-web-63bb647e76dc9d3c");
        let long = Owner {
            object: service(&"n".repeat(63), &"s".repeat(63)),
            ..owner
        };
        assert_eq!(
            (
                balancer(&long, Scheme::External).len(),
                group(&long, 65535, "").len()
            ),
            (32, 32)
        );
    }
}
