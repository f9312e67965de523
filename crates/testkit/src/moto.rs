//! moto's server, which stands for AWS.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

use crate::cluster::free_ports;
use crate::{Process, tools};

/// Serves until it is dropped.
pub struct Moto {
    pub url: String,
    _process: Process,
}

impl Moto {
    pub fn start() -> anyhow::Result<Self> {
        let python = tools::cache(tools::MOTO).map(|prefix| prefix.join("bin/python"));
        let python = python
            .filter(|path| path.is_file())
            .context("moto is missing: `cargo xtask test` installs it")?;
        let ([port, ..], log) = (free_ports()?, NamedTempFile::new()?);
        let mut command = Command::new(python);
        command.args([
            "-m",
            "moto.server",
            "-H",
            "127.0.0.1",
            "-p",
            &port.to_string(),
        ]);
        command
            .env_clear()
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let mut process = Process::spawn(&mut command, log.path())?;
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            ensure!(
                process.status().is_none(),
                "moto did not start:\n{}",
                process.log()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(Self {
            url: format!("http://127.0.0.1:{port}"),
            _process: process,
        })
    }
}
