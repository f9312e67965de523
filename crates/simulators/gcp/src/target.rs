//! What a request to the Compute API is about.

use trimtab_simulator_kit::Request;

/// The parts of `projects/<project>/<scope>/<kind>[/<name>[/<verb>]]`, and the query.
pub(crate) struct Target<'a> {
    pub(crate) project: &'a str,
    /// `global`, `aggregated`, `regions` or `zones`.
    pub(crate) scope: &'a str,
    /// The path up to the kind.
    pub(crate) parent: String,
    pub(crate) kind: &'a str,
    pub(crate) name: Option<&'a str>,
    pub(crate) method: &'a str,
    query: &'a [(String, String)],
}

impl<'a> Target<'a> {
    pub(crate) fn of(request: &'a Request) -> Option<Self> {
        let path = request.path.strip_prefix("/compute/v1/")?;
        let parts: Vec<&str> = path.split('/').collect();
        let scope = *parts.get(2)?;
        let depth = match scope {
            "regions" | "zones" => 4,
            _ => 3,
        };
        let kind = *parts.get(depth)?;
        let name = parts.get(depth + 1).copied();
        let method = match (request.method.as_str(), name, parts.get(depth + 2)) {
            ("GET", None, _) if scope == "aggregated" => "aggregatedList",
            ("GET", None, _) => "list",
            ("POST", None, _) => "insert",
            ("GET", _, None) => "get",
            ("PATCH", _, None) => name.and(Some("patch"))?,
            ("DELETE", _, None) => name.and(Some("delete"))?,
            ("POST", _, Some(verb)) => verb,
            _ => return None,
        };
        Some(Self {
            project: parts[1],
            scope,
            parent: parts[..depth].join("/"),
            kind,
            name,
            method,
            query: &request.query,
        })
    }

    /// The path of a resource in the same collection.
    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.parent, self.kind)
    }

    /// The resource's path, or the collection's with a slash at its end.
    pub(crate) fn own_path(&self) -> String {
        self.path(self.name.unwrap_or_default())
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self.query.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    pub(crate) fn lists(&self) -> bool {
        matches!(
            self.method,
            "list" | "aggregatedList" | "listNetworkEndpoints"
        )
    }

    pub(crate) fn writes(&self) -> bool {
        !self.lists() && !matches!(self.method, "get" | "wait" | "getHealth")
    }
}
