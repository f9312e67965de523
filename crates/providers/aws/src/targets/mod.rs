//! Who belongs in a target group.

mod candidates;
mod membership;

pub(crate) use self::candidates::{Candidates, TargetSource, instance_id, instance_ids, labelled};
pub(crate) use self::membership::{Membership, NextMembers, REFUSAL_PAUSE};
