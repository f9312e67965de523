//! A stand-in for AWS that keeps everything in memory.
//!
//! The tests' simulator asks moto, which is too slow for hundreds of load balancers. This one
//! checks nothing, and knows only the calls that create and read a plain Service's resources.

mod buckets;
mod ec2;
mod elb;
mod wire;

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_simulator_kit::{Answer, Request, World};

pub use self::buckets::{Buckets, COSTLY_WRITES, READS};
use self::ec2::Ec2;
pub use self::ec2::{instance_id, zone};
use self::elb::Elb;
pub use self::elb::{FOREIGN_PREFIX, PAGE_SIZE};
use self::wire::{Form, Refusal, to_xml};

pub const REGION: &str = ec2::REGION;
const EC2_VERSION: &str = "2016-11-15";

pub struct Aws {
    ec2: Ec2,
    elb: Elb,
    /// Without buckets, no call is throttled.
    pub buckets: Option<Buckets>,
}

impl Aws {
    /// `operation_time` is how long a new NLB is being provisioned.
    pub fn new(operation_time: Duration) -> Self {
        Self {
            ec2: Ec2::new(),
            elb: Elb::new(operation_time),
            buckets: None,
        }
    }

    pub fn add_foreign_groups(&mut self, count: usize) {
        self.elb.add_foreign_groups(count);
    }

    fn reply(&mut self, form: Form) -> Result<String, Refusal> {
        let action = form.get("Action");
        let is_ec2 = form.get("Version") == EC2_VERSION;
        if let Some(buckets) = &mut self.buckets
            && !buckets.take_token(action, is_ec2)
        {
            return Err(Refusal::Throttled);
        }
        let root = format!("{action}Response");
        if is_ec2 {
            return Ok(to_xml(&root, &self.ec2.call(action, form)?, "item"));
        }
        let result = json!({format!("{action}Result"): self.elb.call(action, form)?});
        Ok(to_xml(&root, &result, "member"))
    }
}

impl World for Aws {
    const NAME: &'static str = "aws";

    fn operation(request: &Request) -> (String, bool) {
        let action = Form(&request.form).get("Action");
        (action.to_owned(), !action.starts_with("Describe"))
    }

    fn advance(&mut self) {}

    fn answer(&mut self, request: &Request, _failure: Option<&str>) -> Answer {
        let form = Form(&request.form);
        let (status, code) = match self.reply(form) {
            Ok(xml) => return Answer::Now(200, xml.into()),
            Err(Refusal::Throttled) => (400, "Throttling"),
            Err(Refusal::NotFound(code)) => (400, code),
            Err(Refusal::UnknownAction) => {
                eprintln!("the stand-in for AWS lacks {}", form.get("Action"));
                (501, "InvalidAction")
            }
        };
        Answer::Now(status, Self::refusal(status, code))
    }

    fn refusal(_status: u16, code: &str) -> Value {
        let error = json!({"Error": {"Code": code, "Message": code}});
        to_xml("ErrorResponse", &error, "member").into()
    }
}
