//! Network namespaces, and the bridge that joins them.

use std::net::Ipv4Addr;
use std::process::{self, Command};

pub(super) const BRIDGE: &str = "nodes";
/// The address that the process's own namespace has on the bridge.
pub(super) const ROOT_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 254);

/// Runs a program with arguments that hold no space, and returns its output.
#[track_caller]
pub(super) fn run(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).output();
    let output = output.unwrap_or_else(|error| panic!("{line}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{line}: {complaint}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Prepares the namespaces that `unshare` has made. It refuses to touch any others.
pub fn set_up_root() {
    let is_isolated = process::id() == 1 && run("ip -oneline address").is_empty();
    assert!(is_isolated, "real packets need `cargo xtask traffic`");
    run("mount -t tmpfs none /run");
    run("ip link set lo up");
    // Without an address of its own, a bridge would change it as Nodes come and go.
    run(&format!(
        "ip link add {BRIDGE} address 02:00:00:00:00:fe up type bridge"
    ));
    run(&format!("ip address add {ROOT_ADDRESS}/24 dev {BRIDGE}"));
}

/// A named network namespace, which ends with this value and with the last of its users.
pub(super) struct Namespace(pub(super) String);

impl Namespace {
    pub(super) fn new(name: String) -> Self {
        run(&format!("ip netns add {name}"));
        let namespace = Self(name);
        namespace.ip("link set lo up");
        namespace
    }

    #[track_caller]
    pub(super) fn ip(&self, arguments: &str) {
        run(&format!("ip -netns {} {arguments}", self.0));
    }

    /// A command that runs what its further arguments name, in this namespace.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]);
        command
    }

    /// Runs `work` on a thread in this namespace. The sockets that it opens stay there.
    #[cfg(target_os = "linux")]
    pub(super) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        use std::os::fd::AsFd;

        let file = std::fs::File::open(format!("/run/netns/{}", self.0)).unwrap();
        let inside = || {
            rustix::thread::move_into_link_name_space(file.as_fd(), None).unwrap();
            work()
        };
        std::thread::scope(|threads| threads.spawn(inside).join().unwrap())
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn enter<T: Send>(&self, _work: impl FnOnce() -> T + Send) -> T {
        panic!("only Linux has network namespaces")
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // A failure shows when the name is next used.
        let _ = Command::new("ip").args(["netns", "del", &self.0]).status();
    }
}
