//! The size of a controller, on disk and in the memory of a large cluster's Node.

use crate::clouds::Cloud;
use crate::env::{self, BenchEnv, SERVICES, SLICES, stop, wait_for_rest};
use crate::report::{Limit, Report};
use crate::scale::Scale;
use crate::{gateway_api, objects, usage};

const NODES: usize = 1000;
const OTHER_SERVICES: usize = 5000;
const PODS_PER_SLICE: usize = 3;

pub fn size<C: Cloud>(report: &mut Report, _: Scale) -> anyhow::Result<()> {
    let megabytes = env::binary(C::NAME)?.metadata()?.len() as f64 / 1e6;
    report.add("stripped binary", megabytes, Limit::Megabytes(15.0));
    Ok(())
}

pub fn memory<C: Cloud>(report: &mut Report, scale: Scale) -> anyhow::Result<()> {
    let nodes = scale.of(NODES);
    let services = scale.of(OTHER_SERVICES);
    let (env, _cloud) = BenchEnv::with_cloud::<C>(nodes.try_into()?)?;
    let name = |number: usize| format!("other-{}", number % services);
    // Slices take turns over the Services, and their pods over the Nodes.
    let slice = |number: usize| {
        let pods = number * PODS_PER_SLICE..(number + 1) * PODS_PER_SLICE;
        let endpoint = |pod| objects::endpoint((pod % nodes + 1) as u16, (pod / nodes + 1) as u8);
        objects::endpoint_slice(&name(number), &Vec::from_iter(pods.map(endpoint)))
    };
    let service = |number| objects::plain_service(&name(number));
    env.create(SERVICES, (0..services).map(service));
    env.create(SLICES, (0..services).map(slice));

    let mut controller = env.start(&[])?;
    env.provision(&controller, 1)?;
    let peak = usage::peak_mebibytes(&controller.process)?;
    let what = format!("peak RSS beside {services} Services and {nodes} Nodes");
    // AWS's SDK makes its binary much larger than the others.
    let limit = if C::NAME == "aws" { 30.0 } else { 20.0 };
    report.add(&what, peak, Limit::Mebibytes(limit));
    stop(&mut controller);

    env.create(SLICES, (services..2 * services).map(slice));
    gateway_api::install(&env.cluster.kube, C::NAME)?;
    let controller = env.start(C::EVERY_FEATURE)?;
    env.await_ready(&controller, 1)?;
    wait_for_rest(&controller)?;
    let peak = usage::peak_mebibytes(&controller.process)?;
    let endpoints = 2 * services * PODS_PER_SLICE;
    let what = format!("the same with {endpoints} endpoints and every feature on");
    report.add(&what, peak, Limit::Mebibytes(30.0));
    Ok(())
}
