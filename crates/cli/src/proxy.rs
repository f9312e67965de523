//! Gives `HTTPS_PROXY` and `NO_PROXY` the meaning that they have for kubectl.
//!
//! The Kubernetes client reads both itself, and more narrowly. A process cannot safely change its
//! own environment, so it starts again with values that mean the same to both.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

/// Returns only if the variables need no change, or if the process cannot start again.
pub(crate) fn normalise_environment() -> anyhow::Result<()> {
    let Some(proxy) = variable("HTTPS_PROXY") else {
        return Ok(());
    };
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    if proxy == with_scheme(&proxy) && exceptions == spelt_out(&exceptions) {
        return Ok(());
    }
    let error = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env("HTTPS_PROXY", with_scheme(&proxy))
        .env("NO_PROXY", spelt_out(&exceptions))
        .env("no_proxy", spelt_out(&exceptions))
        .exec();
    Err(error).context("cannot apply HTTPS_PROXY and NO_PROXY")
}

/// The upper-case name wins, and an empty value counts as none.
fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|value| !value.is_empty())
}

fn with_scheme(proxy: &str) -> String {
    if proxy.contains("://") {
        proxy.to_owned()
    } else {
        format!("http://{proxy}")
    }
}

/// Drops empty items, lets `*` stand alone, and adds the subdomains that a domain stands for.
fn spelt_out(exceptions: &str) -> String {
    let mut items = BTreeSet::new();
    for item in exceptions.split([',', ' ', '\t', '\n']) {
        if item == "*" {
            return item.to_owned();
        }
        if is_domain(item) {
            items.insert(format!(".{item}"));
        }
        items.insert(item.to_owned());
    }
    items.remove("");
    Vec::from_iter(items).join(",")
}

fn is_domain(item: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    item.split('.').all(is_label) && item.contains(|c: char| c.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second round must change nothing, or the process would start again for ever.
    #[test]
    fn exceptions_are_spelt_out_in_one_round() {
        for (given, expected) in [
            (",", ""),
            ("a.example, *", "*"),
            ("example.com,", ".example.com,example.com"),
            (".svc 10.0.0.1,fd00::/8", ".svc,10.0.0.1,fd00::/8"),
        ] {
            assert_eq!(spelt_out(given), expected);
            assert_eq!(spelt_out(expected), expected);
        }
    }
}
