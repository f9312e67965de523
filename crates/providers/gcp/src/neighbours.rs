//! What `check` looks for in the cluster.

use trimtab_core::{CompetingController, Permission};

use crate::negs::Options;

pub(crate) fn permissions(options: &Options) -> Vec<Permission> {
    let custom = |resource, verbs| Permission::new("gcp.trimtab.dev", resource, verbs);
    let mut all = vec![
        custom("backendservices", &["get", "list", "watch", "patch"]),
        custom("backendservices/status", &["patch"]),
        custom("clienttlspolicies", &["get", "list", "watch", "patch"]),
        custom("clienttlspolicies/status", &["patch"]),
    ];
    if options.manage_negs {
        all.extend([
            Permission::new("", "pods", &["get"]),
            Permission::new("", "pods/status", &["patch"]),
        ]);
    }
    all
}

pub(crate) fn rivals(options: &Options) -> Vec<CompetingController> {
    let stop = "stop it";
    let mut all = vec![
        CompetingController {
            name: "GKE's load balancer controller",
            lease: "ingress-gce-lock",
            classes: Some(&[
                "networking.gke.io/l4-regional-internal",
                "networking.gke.io/l4-regional-external",
            ]),
            fix: stop,
        },
        CompetingController {
            name: "Google's cloud controller",
            lease: "cloud-controller-manager",
            classes: Some(&[]),
            fix: "run it with --controllers=*,-service",
        },
    ];
    if options.enable_autoneg || options.manage_negs {
        all.push(CompetingController {
            name: "autoneg",
            lease: "9fe89c94.controller.autoneg.dev",
            classes: None,
            fix: stop,
        });
    }
    all
}
