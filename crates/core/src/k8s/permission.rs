//! The rights that the controller needs in Kubernetes, which `check` asks the server about.

/// A rule of RBAC that holds in all namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource as a role names it, such as `services/status`.
    pub resource: String,
    /// What must be allowed on it.
    pub verbs: &'static [&'static str],
}

impl Permission {
    /// A rule for any resource.
    pub fn new(group: &str, resource: &str, verbs: &'static [&'static str]) -> Self {
        Self {
            group: group.to_owned(),
            resource: resource.to_owned(),
            verbs,
        }
    }

    /// A rule for the objects of one kind.
    pub fn on<K: kube::Resource<DynamicType = ()>>(verbs: &'static [&'static str]) -> Self {
        Self::new(&K::group(&()), &K::plural(&()), verbs)
    }

    /// The right to patch the status of the objects of one kind.
    pub fn on_status<K: kube::Resource<DynamicType = ()>>() -> Self {
        let resource = format!("{}/status", K::plural(&()));
        Self::new(&K::group(&()), &resource, &["patch"])
    }
}
