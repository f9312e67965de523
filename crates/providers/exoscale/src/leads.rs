//! What the provider stores in a Service's record, which users cannot write.
//!
//! The prefixes are stored, so they must never change.

use trimtab_core::Record;
use uuid::Uuid;

const OWN: &str = "own/";
const POOL: &str = "instance-pool/";

/// Says that an NLB or a listener has been judged to be the Service's own.
pub(crate) fn to_own(id: Uuid) -> String {
    format!("{OWN}{id}")
}

/// Says which pool a listener has. A swap deletes the listener, and a rollback must still know.
pub(crate) fn to_pool(id: Uuid) -> String {
    format!("{POOL}{id}")
}

pub(crate) fn pools(record: &Record) -> impl Iterator<Item = Uuid> {
    let leads = record.leads.iter();
    leads.filter_map(|lead| lead.strip_prefix(POOL)?.parse().ok())
}

/// Whether the Service's status and annotations may count as proof for an unmarked resource.
///
/// They do at take-over, when the vendor's controller has written the status. Afterwards the status
/// also shows borrowed NLBs, so a guest could claim its host by editing its own annotations.
pub(crate) fn may_claim(record: &Record, id: Uuid) -> bool {
    record.cluster.is_none() || record.leads.contains(&to_own(id))
}
