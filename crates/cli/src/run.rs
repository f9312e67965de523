//! `run`: the controller.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trimtab_core::Provider;
use trimtab_core::engine::{Controller, Settings};

use crate::election::Election;
use crate::flags::{Common, RunFlags};
use crate::http;
use crate::session::Session;

/// How long steps under way may take after SIGTERM. A pod has 30 s by default.
const GRACE: Duration = Duration::from_secs(20);

pub(crate) async fn run<P: Provider<Options: Args>>(
    common: Common<P::Options>,
    flags: RunFlags,
) -> anyhow::Result<ExitCode> {
    let stop = stop_on_signal()?;
    let Some(session) = stop
        .run_until_cancelled(Session::<P>::open(common))
        .await
        .transpose()?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    let listener = TcpListener::bind(flags.http_address)
        .await
        .with_context(|| format!("cannot listen on --http-address {}", flags.http_address))?;
    let (address, cluster) = (listener.local_addr()?, &session.site.settings.cluster);
    tracing::info!(%address, %cluster, version = env!("CARGO_PKG_VERSION"), "serving probes and metrics");

    let (watches, client) = (
        Arc::clone(&session.site.watches),
        session.site.client.clone(),
    );
    let routes = http::routes(Arc::clone(&watches), session.metrics.clone());
    tokio::select! {
        ended = axum::serve(listener, routes) => ended.context("the HTTP server failed")?,
        () = watches.run(client) => bail!("the watches ended"),
        ended = lead(session, &flags, stop) => ended?,
    }
    Ok(ExitCode::SUCCESS)
}

fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        trigger.cancel();
    });
    Ok(stop)
}

async fn lead<P: Provider>(
    session: Session<P>,
    flags: &RunFlags,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    if !flags.leader_elect {
        return control(session, flags, stop).await.map(drop);
    }
    let mut election = Election::new(
        session.site.client.clone(),
        &session.site.lease_names,
        session.fence.clone(),
    );
    let candidacy = async {
        session.site.watches.filled().await;
        election.win().await;
    };
    if stop.run_until_cancelled(candidacy).await.is_none() {
        return Ok(());
    }
    let ended = tokio::select! {
        biased;
        () = election.keep() => bail!("lost the Lease, so this process has stopped writing"),
        ended = control(session, flags, stop) => ended,
    };
    // Operations that were cut off may still land, and the Lease's remaining time lets them.
    if !matches!(ended, Ok(Ending::CutOff)) {
        election.resign().await;
    }
    ended.map(drop)
}

enum Ending {
    Clean,
    CutOff,
}

async fn control<P: Provider>(
    session: Session<P>,
    flags: &RunFlags,
    stop: CancellationToken,
) -> anyhow::Result<Ending> {
    let Session {
        provider,
        site,
        fence,
        metrics,
    } = session;
    provider.start().await?;
    tracing::info!("leading");
    let gateways = trimtab_gateway::Settings {
        cloud: P::PROFILE.name,
        load_balancer_class: site.classes.named.first().cloned().unwrap_or_default(),
    };
    let gateways = trimtab_gateway::run(gateways, site.client.clone(), fence.clone());
    let gateways = async {
        if site.serves_gateways {
            stop.run_until_cancelled(gateways).await;
        }
    };
    let settings = Settings {
        paused: flags.paused,
        resync: flags.resync,
        ..site.settings
    };
    let controller = Controller::new(
        provider,
        settings,
        site.client,
        site.watches,
        fence,
        metrics,
        stop.clone(),
    );
    tokio::select! {
    _ = async { tokio::join!(controller.run(), gateways) } => Ok(Ending::Clean),
    () = async { stop.cancelled().await; sleep(GRACE).await } => {
                tracing::warn!("steps are still under way after {GRACE:?}; the next leader finishes them");
                Ok(Ending::CutOff)
            }
        }
}
