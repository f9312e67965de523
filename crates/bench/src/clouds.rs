//! The simulators, with slow operations and without quotas.

use std::io;
use std::path::Path;
use std::time::Duration;

use trimtab_simulator_exoscale::{self as exoscale, Account};
use trimtab_simulator_gcp::{self as gcp, Project};
use trimtab_simulator_kit::{Simulator, World};

pub const OPERATION_TIME: Duration = Duration::from_secs(5);

pub type Environment = Vec<(String, String)>;

pub trait Cloud: World + Sized {
    /// The longest chain of operations that must follow one another for a new Service.
    const CHAIN: u32;
    /// Reads of backends' membership and health, which grow with the Services.
    const BACKEND_READS: &[&str];

    fn start(instances: u16, directory: &Path) -> io::Result<(Simulator<Self>, Environment)>;
    fn provider_id(number: u16) -> String;
}

impl Cloud for Account {
    /// The NLB, then its listener.
    const CHAIN: u32 = 2;
    const BACKEND_READS: &[&str] = &[];

    fn start(instances: u16, _: &Path) -> io::Result<(Simulator<Self>, Environment)> {
        let simulator = exoscale::start()?;
        simulator.with(|account| {
            (account.operation_time, account.nlb_quota) = (OPERATION_TIME, usize::MAX);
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
    /// An endpoint group, then the backend service, then the forwarding rule.
    const CHAIN: u32 = 3;
    const BACKEND_READS: &[&str] = &[
        "networkEndpointGroups.listNetworkEndpoints",
        "backendServices.getHealth",
    ];

    fn start(instances: u16, directory: &Path) -> io::Result<(Simulator<Self>, Environment)> {
        let (simulator, subnet) = (
            gcp::start()?,
            gcp::link(&gcp::in_region("subnetworks/nodes")),
        );
        simulator.with(|project| {
            // The API's own page size.
            (project.operation_time, project.page_size) = (OPERATION_TIME, 500);
            (1..=instances).for_each(|number| project.add_instance(number, &subnet));
        });
        let environment = gcp::environment(&simulator, directory)?;
        Ok((simulator, environment))
    }

    fn provider_id(number: u16) -> String {
        gcp::provider_id(number)
    }
}
