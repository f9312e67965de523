//! `release`: hands objects back, while their traffic goes on.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::Args;
use trimtab_core::Provider;
use trimtab_core::commands::{ObjectRef, Released};
use trimtab_core::text::listed;

use crate::flags::{Common, Lookup, ReleaseFlags};
use crate::session::Session;

pub(crate) async fn release<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    lookup: &Lookup,
    flags: ReleaseFlags,
) -> anyhow::Result<ExitCode> {
    let session = Session::<P>::open(common).await?;
    let commands = session.commands().await?;
    refuse_beside_a_leader(&session).await?;
    let objects = match &flags.name {
        Some(name) => vec![session.resolve(name, lookup, &commands, None)],
        None => {
            let served = commands.list().into_iter().map(|row| row.object);
            served
                .filter(|object| lookup.covers(&object.name.namespace))
                .collect()
        }
    };
    let mut failures = Vec::new();
    for object in objects {
        match commands.release(&object).await {
            Ok(released) => report(&object, &released),
            Err(error) => failures.push(format!("cannot release {}: {error}", object.name)),
        }
    }
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(ExitCode::SUCCESS)
}

fn report(object: &ObjectRef, released: &Released) {
    let name = &object.name;
    let unmarked = match released.unmarked.as_slice() {
        [] => "nothing".to_owned(),
        resources => listed(resources),
    };
    // A closed pipe must not leave the other objects half released.
    let _ = writeln!(std::io::stdout(), "released {name}: unmarked {unmarked}");
    for resource in &released.unprotected {
        tracing::warn!(
            object = %name,
            "trimtab would never have deleted {resource}: protect it by the next controller's own \
             means"
        );
    }
}

/// A running controller would take everything straight back.
async fn refuse_beside_a_leader<P: Provider>(session: &Session<P>) -> anyhow::Result<()> {
    for lease in session.lease_names() {
        let holder = session.holder_of(&lease).await;
        if let Some(leader) = holder.context("cannot tell whether the controller is running")? {
            bail!("the controller is running as {leader}: stop it first");
        }
    }
    Ok(())
}
