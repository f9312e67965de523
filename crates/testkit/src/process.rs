use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

/// A child process that does not outlive its parent, even one that is killed.
pub struct Process {
    child: Child,
    /// Kills the child if its standard input closes without a line.
    watchdog: Child,
    log: PathBuf,
}

impl Process {
    /// Its output goes to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        Self::feed(command, Stdio::null(), log)
    }

    pub(crate) fn feed(command: &mut Command, input: Stdio, log: &Path) -> anyhow::Result<Self> {
        let file = File::create(log)?;
        command.stdin(input).stdout(file.try_clone()?).stderr(file);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let watchdog = Command::new("/bin/sh")
            .args([
                "-c",
                r#"trap '' INT TERM; read -r _ || kill -9 "$0""#,
                &child.id().to_string(),
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            child,
            watchdog,
            log: log.to_owned(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGHUP, on which a controller resyncs.
    pub fn hang_up(&mut self) {
        self.signal(Signal::HUP);
    }

    fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("a signal");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Errors mean that it has ended already.
        let _ = self.child.kill();
        let _ = self
            .watchdog
            .stdin
            .take()
            .map(|mut input| input.write_all(b"\n"));
        let _ = (self.child.wait(), self.watchdog.wait());
    }
}
