//! `release`: hands Services back.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use trimtab_core::engine::Released;
use trimtab_core::text::{listed, quoted};
use trimtab_core::{Provider, engine};

use crate::election::apparent_leader;
use crate::flags::{Common, ReleaseFlags};
use crate::session::{Session, answer};

pub(crate) async fn release<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    flags: ReleaseFlags,
) -> anyhow::Result<ExitCode> {
    let session = Session::<P>::open(common).await?;
    refuse_beside_a_leader(&session).await?;
    let Session { provider, client, cluster, system_uid, watches, .. } = session;
    let names = match flags.service {
        Some(name) => vec![name],
        None => tokio::select! {
            () = watches.run(client.clone()) => bail!("the watches ended"),
            () = watches.filled() => watches.names(),
        },
    };
    let mut failures = Vec::new();
    for name in names {
        match engine::release(
            &provider,
            client.clone(),
            &watches,
            (&cluster, system_uid.as_deref()),
            &name,
        )
        .await
        {
            Ok(Released { unmarked, unprotected }) => {
                let unmarked =
                    if unmarked.is_empty() { "nothing".to_owned() } else { listed(unmarked) };
                // A closed pipe must not leave the rest half released.
                let _ = writeln!(std::io::stdout(), "released {name}: unmarked {unmarked}");
                for resource in unprotected {
                    tracing::warn!(service = %name, "trimtab would never have deleted {resource}: protect it by the next controller's own means");
                }
            }
            Err(error) => failures.push(format!("cannot release {name}: {error}")),
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(ExitCode::SUCCESS)
}

/// A running controller would take everything straight back.
async fn refuse_beside_a_leader<P>(session: &Session<P>) -> anyhow::Result<()> {
    let mut leases = Vec::new();
    for name in &session.lease_names {
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = answer(Api::<Lease>::all(session.client.clone()).list(&by_name)).await;
        leases.extend(found.context("cannot tell whether the controller is running")?);
    }
    match leases.iter().find_map(apparent_leader) {
        Some(leader) => bail!("the controller is running as {}: stop it first", quoted(leader)),
        None => Ok(()),
    }
}
