//! Leader election on Leases.
//!
//! A candidate counts the Lease on its own monotonic clock, from when it last saw the record
//! change, so clocks that disagree cannot make two leaders.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use trimtab_core::Fence;
use trimtab_core::text::{listed, with_causes};

const LEASE_SECONDS: i32 = 15;
/// A leader writes for this long after it began its last successful renewal.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub(crate) struct Election {
    /// In the order of their names, in which every candidate takes them, so none waits in a circle.
    seats: Vec<Seat>,
    fence: Fence,
    leading_until: Instant,
}

/// One Lease.
struct Seat {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The record's version, and when we first saw it.
    seen: Option<(Option<String>, Instant)>,
}

impl Election {
    /// The Leases are in the client's default namespace, which in a pod is the pod's.
    pub(crate) fn new(client: Client, names: &BTreeSet<String>, fence: Fence) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "trimtab".to_owned());
        let (leases, identity) = (
            Api::default_namespaced(client),
            format!("{host}_{}", uuid::Uuid::new_v4()),
        );
        let seat = |name: &String| Seat {
            leases: leases.clone(),
            name: name.clone(),
            identity: identity.clone(),
            seen: None,
        };
        Self {
            seats: names.iter().map(seat).collect(),
            leading_until: Instant::now(),
            fence,
        }
    }

    pub(crate) async fn win(&mut self) {
        tracing::info!(
            leases = listed(self.seats.iter().map(|seat| &seat.name)),
            "waiting to lead"
        );
        while self.attempt().await != Some(true) {
            sleep(RETRY).await;
        }
    }

    /// Renews the Lease, and returns only when it is lost.
    pub(crate) async fn keep(&mut self) {
        loop {
            let deadline = self.leading_until;
            let renewal = async {
                sleep(RETRY).await;
                self.attempt().await
            };
            if matches!(
                timeout_at(deadline, renewal).await,
                Ok(Some(false)) | Err(_)
            ) {
                self.fence.open_until(Instant::now());
                return;
            }
        }
    }

    /// Lets a standby take over at once. Call it only after the last write.
    pub(crate) async fn resign(&self) {
        let resignation = async {
            for seat in &self.seats {
                seat.vacate().await?;
            }
            Ok::<(), kube::Error>(())
        };
        if !matches!(timeout(CALL_DEADLINE, resignation).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the Lease, so a standby takes over when it runs out");
        }
    }

    /// Whether we hold the Lease now; `None` if that could not be learnt.
    async fn attempt(&mut self) -> Option<bool> {
        let began = Instant::now();
        let fault = match timeout(CALL_DEADLINE, self.take_or_renew_all()).await {
            Ok(Ok(holds)) => {
                if holds {
                    self.leading_until = began + RENEW_DEADLINE;
                    self.fence.open_until(self.leading_until);
                }
                return Some(holds);
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return None,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => with_causes(&error),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!("cannot take or renew the Lease: {fault}");
        None
    }

    async fn take_or_renew_all(&mut self) -> kube::Result<bool> {
        let mut holds_all = true;
        for seat in &mut self.seats {
            // Later Leases are read even so, in order that their terms run out together.
            let record = seat.leases.get_opt(&seat.name).await?;
            holds_all &= !record
                .as_ref()
                .is_some_and(|lease| seat.is_held_by_another(lease));
            if holds_all {
                seat.take(record).await?;
            }
        }
        Ok(holds_all)
    }
}

impl Seat {
    async fn vacate(&self) -> kube::Result<()> {
        let Some(mut lease) = self.leases.get_opt(&self.name).await? else {
            return Ok(());
        };
        let spec = lease.spec.get_or_insert_default();
        if spec
            .holder_identity
            .take_if(|holder| *holder == self.identity)
            .is_some()
        {
            self.leases
                .replace(&self.name, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }

    async fn take(&self, existing: Option<Lease>) -> kube::Result<()> {
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            ..Default::default()
        };
        let mut lease = existing.unwrap_or(Lease {
            metadata,
            spec: None,
        });
        let (spec, now) = (
            lease.spec.get_or_insert_default(),
            MicroTime(Timestamp::now()),
        );
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS);
        // The version that was read makes the write conditional.
        match lease.metadata.resource_version {
            Some(_) => {
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?
            }
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(())
    }

    fn is_held_by_another(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self
            .seen
            .get_or_insert_with(|| (version.clone(), Instant::now()));
        holder(lease)
            .is_some_and(|(holder, term)| holder != self.identity && since.elapsed() < term)
    }
}

fn holder(lease: &Lease) -> Option<(&str, Duration)> {
    let spec = lease.spec.as_ref()?;
    let seconds = spec
        .lease_duration_seconds
        .unwrap_or(LEASE_SECONDS)
        .unsigned_abs();
    let holder = spec
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())?;
    Some((holder, Duration::from_secs(seconds.into())))
}

/// Who seems to hold the Lease, by the wall clock. Good enough to warn a person, not to elect.
pub(crate) fn apparent_leader(lease: &Lease) -> Option<&str> {
    let (holder, term) = holder(lease)?;
    let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
    (Timestamp::now() < renewed.checked_add(term).ok()?).then_some(holder)
}
