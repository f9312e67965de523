//! The conformance suite on the example. All that it needs is a view of the cloud from behind.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;

use trimtab_testkit::{Cloud, Cluster, Shape, Value, conformance, json};

fn main() -> ExitCode {
    trimtab_testkit::run(conformance::cases::<Example>())
}

struct Example {
    directory: PathBuf,
    /// The records as they were last seen, and how many changes have been seen.
    seen: Mutex<(BTreeMap<PathBuf, Value>, usize)>,
}

impl Example {
    fn records(&self) -> BTreeMap<PathBuf, Value> {
        let paths = fs::read_dir(&self.directory)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| path.extension().is_some());
        paths
            .filter_map(|path| {
                Some((
                    path.clone(),
                    serde_json::from_slice(&fs::read(path).ok()?).ok()?,
                ))
            })
            .collect()
    }

    /// The forwarders on an address, or the address itself.
    fn on(&self, ip: IpAddr, forwarders: bool) -> Vec<(PathBuf, Value)> {
        let is_it = |record: &Value| {
            record["ip"] == json!(ip) && record["forwarding"].is_object() == forwarders
        };
        self.records()
            .into_iter()
            .filter(|(_, record)| is_it(record))
            .collect()
    }

    /// What a test changes is no write of the controller's.
    fn remove(&self, records: Vec<(PathBuf, Value)>) {
        for (path, _) in records {
            self.seen.lock().unwrap().0.remove(&path);
            fs::remove_file(path).unwrap();
        }
    }
}

impl Cloud for Example {
    const NAME: &str = "example";
    const BINARY: &str = env!("CARGO_BIN_EXE_trimtab-example");
    const CHART_VALUES: &str = "provider=exoscale";
    const HAS_IPV6: bool = false;
    const HAS_INTERNAL: bool = false;
    const FILTERS_SOURCES: bool = false;

    fn start(_: &Cluster, _: u8, directory: &Path) -> Self {
        fs::create_dir(directory.join("cloud")).unwrap();
        Self {
            directory: directory.join("cloud"),
            seen: Mutex::default(),
        }
    }

    fn provider_id(number: u8) -> String {
        format!("example://{number}")
    }

    fn roles(_: Shape) -> Vec<&'static str> {
        vec!["Address", "Forwarders"]
    }

    fn configure(&self, command: &mut Command) {
        command.env("TRIMTAB_DIRECTORY", &self.directory);
    }

    /// A file that is written again is a new file, with a new time.
    fn writes(&self) -> usize {
        let stamp =
            |path: PathBuf| Some((path.clone(), json!(path.metadata().ok()?.modified().ok()?)));
        let now = self.records().into_keys().filter_map(stamp).collect();
        let mut seen = self.seen.lock().unwrap();
        if seen.0 != now {
            *seen = (now, seen.1 + 1);
        }
        seen.1
    }

    fn resources(&self) -> Vec<String> {
        self.records()
            .values()
            .map(|record| record["id"].to_string())
            .collect()
    }

    fn ports(&self, ip: IpAddr) -> Vec<String> {
        let port =
            |spec: &Value| format!("{}/{}", spec["protocol"].as_str().unwrap(), spec["port"]);
        let mut ports: Vec<_> = self
            .on(ip, true)
            .iter()
            .map(|(_, record)| port(&record["forwarding"]))
            .collect();
        ports.sort();
        ports
    }

    fn backends(&self, ip: IpAddr) -> Option<Vec<u8>> {
        let first = self
            .on(ip, true)
            .pop()
            .map(|(_, record)| record["forwarding"]["backends"].clone());
        let backends: Vec<Ipv4Addr> = serde_json::from_value(first.unwrap_or(json!([]))).unwrap();
        Some(backends.iter().map(|ip| ip.octets()[3]).collect())
    }

    fn labels(&self, ip: IpAddr) -> Value {
        let (_, address) = self.on(ip, false).remove(0);
        ["labels", "foreign_labels"]
            .iter()
            .flat_map(|field| address[field].as_object().unwrap().clone())
            .collect()
    }

    fn add_label(&self, ip: IpAddr, key: &str, value: &str) {
        let (path, mut address) = self.on(ip, false).remove(0);
        address["foreign_labels"][key] = json!(value);
        fs::write(path, address.to_string()).unwrap();
    }

    fn set_outage(&self, outage: bool) {
        let damaged = self.directory.join("damaged.json");
        if outage {
            fs::write(damaged, "")
        } else {
            fs::remove_file(damaged)
        }
        .unwrap();
    }

    fn delete_listeners(&self, ip: IpAddr) {
        self.remove(self.on(ip, true));
    }

    fn delete_load_balancer(&self, ip: IpAddr) {
        self.remove([self.on(ip, true), self.on(ip, false)].concat());
    }
}
