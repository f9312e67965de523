//! The name of a kind of object.

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const SERVICE: Self = Self {
        group: "",
        version: "v1",
        kind: "Service",
        plural: "services",
    };
}
