//! Keeps a lost annotation from exposing a load balancer, or from costing it its address.

use super::request::Request;
use crate::model::annotation::common::SCHEME;
use crate::model::network::Scheme;
use crate::model::problem::Problem;
use crate::model::resource::{Resource, Traffic};
use crate::model::state::{Desired, Observed, in_use};

/// The scheme to build, and the warning if that is not what the Service would get when new.
pub(super) fn choose<R: Resource>(
    request: &Request,
    observed: &[Observed<R>],
    default: Scheme,
) -> (Scheme, Option<String>) {
    if let Some(scheme) = request.scheme {
        return (scheme, None);
    }
    let retained = || least_exposed(observed.iter().map(|found| &found.resource));
    let scheme = least_exposed(in_use(observed))
        .or_else(retained)
        .unwrap_or(default);
    let is_named = request.load_balancer.is_some() || !request.addresses.is_empty();
    if scheme == default || is_named {
        return (scheme, None);
    }
    let warning = format!(
        "the load balancer stays {scheme}, although nothing asks for that: set {} to {scheme} or \
         {default}",
        SCHEME.key
    );
    (scheme, Some(warning))
}

/// Naming another load balancer or address must not make an internal Service public in passing.
pub(super) fn check_stays_internal<R: Resource>(
    request: &Request,
    observed: &[Observed<R>],
    desired: &[Desired<R>],
) -> Result<(), Problem> {
    let was_internal = least_exposed(in_use(observed)) == Some(Scheme::Internal);
    if request.scheme.is_some() || !was_internal {
        return Ok(());
    }
    let is_external =
        |desired: &&Desired<R>| scheme_of(&desired.resource) == Some(Scheme::External);
    match desired.iter().find(is_external) {
        None => Ok(()),
        Some(external) => Err(Problem::invalid(format!(
            "the load balancer is internal, and {} is external: to make the Service public, set \
             {} to external",
            external.resource.label(),
            SCHEME.key
        ))),
    }
}

fn least_exposed<'a, R: Resource>(resources: impl IntoIterator<Item = &'a R>) -> Option<Scheme> {
    let schemes = resources.into_iter().filter_map(scheme_of);
    schemes.max_by_key(|scheme| *scheme == Scheme::Internal)
}

fn scheme_of(resource: &impl Resource) -> Option<Scheme> {
    match resource.traffic() {
        Traffic::Reserves { scheme, .. } => Some(scheme),
        _ => None,
    }
}
