//! The tags of Elastic Load Balancing.

use serde_json::{Value, json};

use crate::account::Account;
use crate::lists::not_found;
use crate::moto::Service::Elb;
use crate::wire::{Outcome, items, items_mut, require, text};

pub(crate) fn require_tags(tags: &Value) -> Outcome<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || " _.:/=+-@".contains(c);
    let fits =
        |part: &Value, longest| text(part).len() <= longest && text(part).chars().all(is_allowed);
    let is_valid = |tag: &Value| fits(&tag["Key"], 128) && fits(&tag["Value"], 256);
    require(
        items(tags).iter().all(is_valid),
        "ValidationError",
        "A tag is not valid",
    )?;
    require(
        items(tags).len() <= 50,
        "TooManyTags",
        "The quota for tags has been reached",
    )
}

impl Account {
    pub(crate) fn tags(&mut self, action: &str, input: &Value) -> Outcome {
        let arns = items(&input["ResourceArns"]);
        let message = "From 1 to 20 resources can be given";
        require((1..=20).contains(&arns.len()), "ValidationError", message)?;
        require_tags(&input["Tags"])?;
        for arn in arns {
            self.get(arn)?;
            if !self.is_visible(arn) {
                return Err(not_found("LoadBalancer"));
            }
        }
        let mut reply = self.moto.call(Elb, action, input)?;
        for description in items_mut(&mut reply["TagDescriptions"]) {
            if self.is_younger_than(&description["ResourceArn"], self.tag_lag) {
                description["Tags"] = json!([]);
            }
        }
        Ok(reply)
    }
}
