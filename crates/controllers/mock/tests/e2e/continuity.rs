//! Traffic outlives edits, the life of Nodes, crashes and floods.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use trimtab_testkit::echo::{Backend, ask_tcp, ask_udp};
use trimtab_testkit::{
    Case, Cloud, Outcome, TestContext, assert_mentions, cases, eventually, eventually_eq, json,
    service,
};

use crate::cloud::Mock;
use crate::support::{await_answers, backend, under_ulimit};

const PORT: u16 = 18080;
const KUBE_PROXY_PORT: u16 = 10256;
/// A client gives up before the mock would give up on a silent backend.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(1800);

pub fn cases() -> impl Iterator<Item = Case<Mock>> {
    cases![Shared:
        cluster_becomes_local_without_a_failed_connection,
        the_plan_marks_a_change_to_local_for_udp,
        pools_are_swapped_without_a_failed_connection,
        a_successor_takes_over_at_once_after_a_crash,
        a_udp_flood_does_not_cut_another_service,
        idle_connections_do_not_cut_another_service,
    ]
    .chain(cases![Alone:
        traffic_outlives_the_deletion_of_every_node,
        a_leaving_node_serves_until_its_successor_does,
        udp_avoids_a_lost_node_and_one_without_kube_proxy,
        udp_avoids_a_lost_node_in_a_cluster_without_kube_proxy,
        a_refused_datagram_goes_to_another_node,
    ])
}

/// A TCP port that drops every packet, as on a Node without power.
struct BlackHole {
    _listener: Socket,
    _queued: TcpStream,
}

impl BlackHole {
    /// The kernel ignores further connections to a listener whose queue is full.
    fn at(address: impl Into<SocketAddr>) -> Self {
        let address = address.into();
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.set_reuse_address(true).unwrap();
        eventually(|| {
            let bound = listener.bind(&address.into());
            bound.map_err(|error| error.to_string())
        });
        listener.listen(0).unwrap();
        Self {
            _queued: TcpStream::connect(address).unwrap(),
            _listener: listener,
        }
    }
}

/// Makes one connection, and fails unless a backend answers it.
fn request(ip: IpAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&(ip, PORT).into(), CLIENT_TIMEOUT)?;
    stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    stream.write_all(b"hi")?;
    stream.read_exact(&mut [0; b"node-1: hi".len()])
}

/// Runs `steps` beside a steady client, and fails if any of its connections does.
#[track_caller]
fn assert_no_failure_during(ip: IpAddr, steps: impl FnOnce()) {
    /// Stops the client even if the steps panic.
    struct StopOnDrop<'a>(&'a AtomicBool);

    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_over = AtomicBool::new(false);
    let keep_asking = || {
        let mut failures = Vec::new();
        while !is_over.load(Ordering::Relaxed) {
            failures.extend(request(ip).err());
            sleep(Duration::from_millis(2));
        }
        failures.extend(request(ip).err());
        failures
    };
    let failures = scope(|threads| {
        let client = threads.spawn(keep_asking);
        let stop = StopOnDrop(&is_over);
        steps();
        drop(stop);
        client.join().unwrap()
    });
    let first = failures.first();
    assert_eq!(failures.len(), 0, "connections failed, first: {first:?}");
}

fn kube_proxy(test: &TestContext<Mock>, node: u8) -> Backend {
    let address = (test.cluster.node_address(node), KUBE_PROXY_PORT);
    Backend::health(address.into(), true).unwrap()
}

fn cluster_becomes_local_without_a_failed_connection(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    let _with_pod = backend(test, &web, 1);
    let without_pod = backend(test, &web, 2);
    await_answers(ask_tcp, (web.ip(), PORT), &["node-1", "node-2"]);

    // kube-proxy applies the edit first, and opens the health-check port last.
    drop(without_pod);
    let _dropping = BlackHole::at((test.cluster.node_address(2), web.node_port(0)));
    assert_no_failure_during(web.ip(), || {
        test.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
        let local = test.await_that("web", |web| {
            web.condition("HealthCheck", "message").contains("-pods")
        });
        let _checks = [1, 2].map(|node| {
            let port = local.health_check_node_port();
            Backend::health((test.cluster.node_address(node), port).into(), node == 1).unwrap()
        });
        test.await_that("web", |web| {
            web.condition("BackendsHealthy", "status") == "True"
        });
    });
}

fn the_plan_marks_a_change_to_local_for_udp(test: &mut TestContext<Mock>) {
    test.provision(service("web").ports(&["TCP/18080", "UDP/18080"]));
    test.kill();
    test.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    let plan = Outcome::of(&mut test.command(&["plan"])).expect(2);
    let marked = Vec::from_iter(
        plan.lines()
            .filter(|line| line.contains("[interrupts traffic]")),
    );
    assert_eq!(marked.len(), 1, "{plan}");
    assert_mentions(marked[0], &["update", "UDP/18080"]);
}

fn pools_are_swapped_without_a_failed_connection(test: &mut TestContext<Mock>) {
    const POOL: &str = "trimtab.dev/pool";
    let pools = [1, 2].map(|node| {
        let spec = json!({"kind": "pool", "members": [test.cluster.node_address(node)]});
        test.cloud.add(&format!("node-{node}"), spec)
    });
    let web = test.provision(service("web").annotated(POOL, &pools[0]));
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    await_answers(ask_tcp, (web.ip(), PORT), &["node-1"]);

    assert_no_failure_during(web.ip(), || {
        for pool in pools.iter().cycle().skip(1).take(15) {
            test.annotate("web", POOL, pool.as_str());
            eventually_eq(|| test.cloud.pools(web.ip()), [pool.as_str()]);
        }
    });
    await_answers(ask_tcp, (web.ip(), PORT), &["node-2"]);
}

fn a_successor_takes_over_at_once_after_a_crash(test: &mut TestContext<Mock>) {
    /// This leaves room for a busy machine. The Lease would take three times as long to run out.
    const LONGEST_GAP: Duration = Duration::from_secs(5);

    test.start(&["--leader-elect"]);
    let web = test.provision(service("web"));
    let _backend = backend(test, &web, 1);
    await_answers(ask_tcp, (web.ip(), PORT), &["node-1"]);

    let killed = Instant::now();
    test.start(&["--leader-elect"]);
    eventually(|| request(web.ip()).map_err(|error| error.to_string()));
    let gap = killed.elapsed();
    assert!(gap < LONGEST_GAP, "traffic was down for {gap:?}");
}

/// Starts the controller with 1,024 descriptors at most, and serves a Service that is to be spared.
fn start_bystander(test: &mut TestContext<Mock>) -> (IpAddr, Backend) {
    test.start_with(&mut under_ulimit("-n 1024", &test.command(&["run"])));
    let bystander = test.provision(service("bystander"));
    let backend = backend(test, &bystander, 1);
    await_answers(ask_tcp, (bystander.ip(), PORT), &["node-1"]);
    (bystander.ip(), backend)
}

fn a_udp_flood_does_not_cut_another_service(test: &mut TestContext<Mock>) {
    const CLIENTS: usize = 1500;
    const PORTS: [u16; 3] = [18080, 18081, 18082];

    let (bystander, _backend) = start_bystander(test);
    let flooded = test.provision(service("dns").ports(&["UDP/18080", "UDP/18081", "UDP/18082"]));
    let mut backends = Vec::new();
    for node in [1, 2] {
        for index in 0..PORTS.len() {
            let address = (test.cluster.node_address(node), flooded.node_port(index));
            backends.push(Backend::echo("dns", address.into()).unwrap());
        }
    }

    let mut ports = PORTS.into_iter().cycle().take(CLIENTS);
    let is_answered = |port| (0..4).any(|_| ask_udp((flooded.ip(), port).into(), "hi").is_ok());
    let all_are_answered = ports.all(is_answered);
    request(bystander).expect("an answer from the other Service");
    assert!(all_are_answered);
}

fn idle_connections_do_not_cut_another_service(test: &mut TestContext<Mock>) {
    /// The mock needs two descriptors for each.
    const CONNECTIONS: usize = 600;

    let (bystander, _backend) = start_bystander(test);
    let flooded = test.provision(service("web"));
    let _flooded_backend = backend(test, &flooded, 1);
    await_answers(ask_tcp, (flooded.ip(), PORT), &["node-1"]);

    let connect = |_| TcpStream::connect_timeout(&(flooded.ip(), PORT).into(), CLIENT_TIMEOUT).ok();
    let idle = Vec::from_iter((0..CONNECTIONS).map_while(connect));
    // Connections are accepted in order, so a refusal shows that the limit has been reached.
    assert!(request(flooded.ip()).is_err());
    request(bystander).expect("an answer from the other Service");
    drop(idle);
    await_answers(ask_tcp, (flooded.ip(), PORT), &["node-1"]);
}

fn traffic_outlives_the_deletion_of_every_node(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    let _backends = [backend(test, &web, 1), backend(test, &web, 2)];
    await_answers(ask_tcp, (web.ip(), PORT), &["node-1", "node-2"]);
    assert_no_failure_during(web.ip(), || {
        test.cluster.kube.delete("/api/v1/nodes");
        test.await_that("web", |web| web.warnings().contains("no Node"));
        test.await_resync();
    });
}

fn a_leaving_node_serves_until_its_successor_does(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web"));
    let _leaving = backend(test, &web, 1);
    await_answers(ask_tcp, (web.ip(), PORT), &["node-1"]);

    let mut successor = None;
    assert_no_failure_during(web.ip(), || {
        test.cluster.add_node(3, &Mock::provider_id(3));
        let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
        let kube = &test.cluster.kube;
        kube.merge(
            "/api/v1/nodes/node-1",
            &json!({"spec": {"taints": [taint]}}),
        );
        kube.delete("/api/v1/nodes/node-2");
        eventually(|| match test.cloud.backends(web.ip()).unwrap() {
            members if members.contains(&2) => Err(format!("the pool has {members:?}")),
            _ => Ok(()),
        });
        assert_eq!(test.cloud.backends(web.ip()), Some(vec![1, 3]));

        successor = Some(backend(test, &web, 3));
        eventually_eq(|| test.cloud.backends(web.ip()), Some(vec![3]));
    });
}

fn udp_avoids_a_lost_node_and_one_without_kube_proxy(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web").ports(&["UDP/18080"]));
    let address = SocketAddr::new(web.ip(), PORT);
    let _lasting = (backend(test, &web, 1), kube_proxy(test, 1));
    let failing = (backend(test, &web, 2), kube_proxy(test, 2));
    await_answers(ask_udp, address, &["node-1", "node-2"]);

    drop(failing);
    let _lost = BlackHole::at((test.cluster.node_address(2), KUBE_PROXY_PORT));
    await_answers(ask_udp, address, &["node-1"]);

    test.cluster.add_node(3, &Mock::provider_id(3));
    eventually_eq(|| test.cloud.backends(web.ip()), Some(vec![1, 2, 3]));
    // kube-proxy passes its check first, and until it has set up its ports, datagrams vanish.
    let silent = UdpSocket::bind((test.cluster.node_address(3), web.node_port(0))).unwrap();
    let _starting = kube_proxy(test, 3);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(2) {
        assert_eq!(ask_udp(address, "hi").unwrap(), "node-1: hi");
        sleep(Duration::from_millis(20));
    }
    drop(silent);
    let _joined = backend(test, &web, 3);
    await_answers(ask_udp, address, &["node-1", "node-3"]);
}

fn udp_avoids_a_lost_node_in_a_cluster_without_kube_proxy(test: &mut TestContext<Mock>) {
    let web = test.provision(service("web").ports(&["UDP/18080"]));
    let lost_node = test.cluster.node_address(2);
    let _backend = backend(test, &web, 1);
    let _silent = UdpSocket::bind((lost_node, web.node_port(0))).unwrap();
    let _lost = BlackHole::at((lost_node, KUBE_PROXY_PORT));
    await_answers(ask_udp, (web.ip(), PORT), &["node-1"]);
    assert_eq!(web.condition("BackendsHealthy", "status"), "True");
}

/// kube-proxy says that it is healthy from its start, before it has set up any port.
fn a_refused_datagram_goes_to_another_node(test: &mut TestContext<Mock>) {
    let _checks = [kube_proxy(test, 1), kube_proxy(test, 2)];
    let web = test.provision(service("web").ports(&["UDP/18080"]));
    let address = SocketAddr::new(web.ip(), PORT);
    let _ready = backend(test, &web, 1);
    for _ in 0..12 {
        assert_eq!(ask_udp(address, "hi").unwrap(), "node-1: hi");
    }
    let _late = backend(test, &web, 2);
    await_answers(ask_udp, address, &["node-1", "node-2"]);
}
