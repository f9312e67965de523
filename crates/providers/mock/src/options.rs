//! The mock's flags.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The file that holds this cloud; without one, only the running process knows it
    #[arg(long, value_name = "FILE")]
    pub state_file: Option<PathBuf>,
    /// Addresses of this machine to hand out; repeat it to add IPv6
    #[arg(
        long,
        value_name = "CIDR",
        default_value = "127.0.10.0/24",
        value_delimiter = ',',
        value_parser = parse_cidr
    )]
    pub address_pool: Vec<IpNet>,
    /// A test's server, which is asked before each write whether that is to fail
    #[arg(long, hide = true)]
    pub fault_hook: Option<SocketAddr>,
}

fn parse_cidr(text: &str) -> Result<IpNet, &'static str> {
    match text.trim().parse::<IpNet>() {
        Ok(range) => Ok(range.trunc()),
        Err(_) => Err("use a CIDR such as 127.0.10.0/24"),
    }
}
