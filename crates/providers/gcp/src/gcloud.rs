//! The commands for firewall rules that only the network's administrators may write.
//!
//! All of their parts are names, ranges and JSON made of those, so none can hold a quote.

use ipnet::IpNet;
use trimtab_core::Mark;

use crate::marks::Description;
use crate::names::Path;
use crate::resource::Item;
use crate::resource::firewall::Destination;

pub(crate) fn delete(rule: &Path) -> String {
    command("delete", rule)
}

/// Creates the rule `new`, or turns `old` into it. `None` while its address is not known.
pub(crate) fn write(
    network: &Path,
    old: Option<&Item>,
    new: &Item,
    mark: Option<&Mark>,
) -> Option<String> {
    let rule = new.spec.firewall()?;
    let mut words = match old {
        Some(old) => vec![command("update", &old.path), "--no-disabled".to_owned()],
        None => vec![
            command("create", &new.path),
            format!("--network={}", network.name()),
        ],
    };
    words.push(format!("--allow={}", rule.rules().join(",")));
    words.push(format!("--source-ranges={}", joined(&rule.sources)));
    words.push(format!("--target-tags={}", rule.tags.join(",")));
    match &rule.destination {
        Destination::Pending => return None,
        Destination::Anywhere => {}
        Destination::Only(ranges) => words.push(format!("--destination-ranges={}", joined(ranges))),
    }
    let description = new.description(Description::default(), mark);
    words.push(format!("--description='{description}'"));
    Some(words.join(" "))
}

fn command(verb: &str, rule: &Path) -> String {
    let name = rule.name();
    let project = rule.part("projects").unwrap_or_default();
    format!("run gcloud compute firewall-rules {verb} {name} --project={project}")
}

fn joined(ranges: &[IpNet]) -> String {
    let texts: Vec<String> = ranges.iter().map(IpNet::to_string).collect();
    texts.join(",")
}
