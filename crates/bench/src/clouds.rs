//! The simulators, with slow operations and without quotas.

use std::io;
use std::path::Path;
use std::time::Duration;

use trimtab_simulator_exoscale::{self as exoscale, Account};
use trimtab_simulator_gcp::{self as gcp, Project};
use trimtab_simulator_kit::{Simulator, World};

pub const OPERATION_TIME: Duration = Duration::from_secs(5);
/// The real API's page size. The simulator's own is small, so that tests meet several pages.
const GCP_PAGE_SIZE: usize = 500;

/// The variables that point a controller at a simulator.
pub type Environment = Vec<(String, String)>;

pub trait Cloud: World + Sized {
    /// The longest chain of operations that must follow one another for a new Service.
    const LONGEST_CHAIN: u32;
    /// The operations that read backends and their health. Their count grows with the Services.
    const BACKEND_READS: &[&str];

    fn start(instances: u16, directory: &Path) -> io::Result<(Simulator<Self>, Environment)>;
    fn provider_id(number: u16) -> String;
}

impl Cloud for Account {
    /// The NLB is made first, and then its listener.
    const LONGEST_CHAIN: u32 = 2;
    const BACKEND_READS: &[&str] = &[];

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

impl Cloud for Project {
    /// An endpoint group is made first, then the backend service, and then the forwarding rule.
    const LONGEST_CHAIN: u32 = 3;
    const BACKEND_READS: &[&str] = &[
        "networkEndpointGroups.listNetworkEndpoints",
        "backendServices.getHealth",
    ];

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
