//! The simulated clouds, with slow operations and without quotas.

use std::io;
use std::path::Path;
use std::time::Duration;

use trimtab_simulator_exoscale as exoscale;
use trimtab_simulator_gcp as gcp;
use trimtab_simulator_kit::{Simulator, Weather, World};

pub use crate::aws::Aws;
use crate::aws::{self, Buckets};

pub type Exoscale = exoscale::Account;
pub type Gcp = gcp::Project;

pub const OPERATION_TIME: Duration = Duration::from_secs(5);
pub const LATENCY: Duration = Duration::from_millis(20);
/// The limit for a cloud that documents none.
const THROTTLED_CALLS_PER_SECOND: usize = 20;
/// The real API's page size. The simulator's own is small, so that tests meet several pages.
const GCP_PAGE_SIZE: usize = 500;

/// The variables that point a controller at a simulator.
pub type Environment = Vec<(String, String)>;

pub trait Cloud: World + Sized {
    /// The longest chain of operations that must follow one another for a new Service.
    const LONGEST_CHAIN: u32;
    /// The flags that turn on all that the controller can do.
    const EVERY_FEATURE: &[&str] = &["--enable-gateway"];

    fn start(instances: u16, directory: &Path) -> io::Result<(Simulator<Self>, Environment)>;

    fn provider_id(number: u16) -> String;

    /// From now on, the cloud refuses calls that come too fast.
    fn throttle(cloud: &Simulator<Self>) {
        cloud.set_weather(Weather {
            latency: LATENCY,
            calls_per_second: Some(THROTTLED_CALLS_PER_SECOND),
            ..Weather::default()
        });
    }

    fn throttled_calls(cloud: &Simulator<Self>) -> usize {
        let calls = cloud.calls();
        calls.iter().filter(|call| call.status == 429).count()
    }
}

impl Cloud for Aws {
    /// Only the NLB takes time.
    const LONGEST_CHAIN: u32 = 1;

    fn start(_: u16, _: &Path) -> io::Result<(Simulator<Self>, Environment)> {
        let simulator = Simulator::start(|_| Self::new(OPERATION_TIME))?;
        let variables = [
            ("AWS_ACCESS_KEY_ID", "AKIAMADEUPFORTESTS00"),
            ("AWS_SECRET_ACCESS_KEY", "made-up"),
            ("AWS_REGION", aws::REGION),
            ("AWS_ENDPOINT_URL", simulator.url()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("TRIMTAB_DEFAULT_SCHEME", "internal"),
        ];
        let environment = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Ok((simulator, environment.into()))
    }

    fn provider_id(number: u16) -> String {
        format!("aws:///{}/{}", aws::zone(number), aws::instance_id(number))
    }

    fn throttle(cloud: &Simulator<Self>) {
        cloud.with(|aws| aws.buckets = Some(Buckets::default()));
    }

    fn throttled_calls(cloud: &Simulator<Self>) -> usize {
        cloud.with(|aws| aws.buckets.as_ref().map_or(0, |all| all.refused_calls))
    }
}

impl Cloud for Exoscale {
    /// The NLB is made first, and then its listener.
    const LONGEST_CHAIN: u32 = 2;

    fn start(instances: u16, _: &Path) -> io::Result<(Simulator<Self>, Environment)> {
        let simulator = exoscale::start()?;
        simulator.with(|account| {
            account.operation_time = OPERATION_TIME;
            account.nlb_quota = usize::MAX;
            account.add_pool("workers", 1..=instances);
        });
        let environment = exoscale::environment(&simulator);
        Ok((simulator, environment))
    }

    fn provider_id(number: u16) -> String {
        format!("exoscale://{}", exoscale::instance_id(number))
    }
}

impl Cloud for Gcp {
    /// An endpoint group is made first, then the backend service, and then the forwarding rule.
    const LONGEST_CHAIN: u32 = 3;
    const EVERY_FEATURE: &[&str] = &["--enable-gateway", "--enable-autoneg", "--manage-negs"];

    fn start(instances: u16, directory: &Path) -> io::Result<(Simulator<Self>, Environment)> {
        let simulator = gcp::start()?;
        let subnet = gcp::link(&gcp::in_region("subnetworks/nodes"));
        simulator.with(|project| {
            project.operation_time = OPERATION_TIME;
            project.page_size = GCP_PAGE_SIZE;
            for number in 1..=instances {
                project.add_instance(number, &subnet);
            }
        });
        let environment = gcp::environment(&simulator, directory)?;
        Ok((simulator, environment))
    }

    fn provider_id(number: u16) -> String {
        gcp::provider_id(number)
    }
}
