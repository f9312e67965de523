//! `release`: hands Services back.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use trimtab_core::Provider;
use trimtab_core::engine::Released;
use trimtab_core::text::listed;

use crate::flags::{Common, ReleaseFlags};
use crate::session::{Session, Site};

pub(crate) async fn release<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    flags: ReleaseFlags,
) -> anyhow::Result<ExitCode> {
    let (console, site) = Session::<P>::console(common).await?;
    refuse_beside_a_leader(&site).await?;
    let mut failures = Vec::new();
    if flags.all {
        for held in console.rehearse_companions(None).await {
            tracing::warn!(
                "{} {} is not released: remove any finalizer of trimtab's from it by hand",
                held.kind,
                held.name
            );
        }
    }
    for name in flags
        .service
        .map_or_else(|| console.served(), |name| vec![name])
    {
        match console.release(&name).await {
            Ok(Released {
                unmarked,
                unprotected,
            }) => {
                let unmarked = if unmarked.is_empty() {
                    "nothing".to_owned()
                } else {
                    listed(unmarked)
                };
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
async fn refuse_beside_a_leader(site: &Site) -> anyhow::Result<()> {
    for lease in &site.lease_names {
        if let Some(leader) = site
            .holder_of(lease)
            .await
            .context("cannot tell whether the controller is running")?
        {
            bail!("the controller is running as {leader}: stop it first");
        }
    }
    Ok(())
}
