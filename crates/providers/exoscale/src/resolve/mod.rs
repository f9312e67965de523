//! Looks up the NLB and the pool that a Service means.

mod nlb;
mod pool;

use trimtab_core::{DesireInput, Problems};

pub(crate) use self::nlb::Placement;
pub(crate) use self::pool::PoolChoice;
use crate::cloud::Exoscale;

/// What a Service's references point at.
pub struct Resolved {
    pub(crate) placement: Placement,
    pub(crate) pool: PoolChoice,
}

pub(crate) async fn resolve(
    cloud: &Exoscale,
    input: &DesireInput<'_, Exoscale>,
) -> Result<Resolved, Problems> {
    let (placement, pool) = tokio::join!(nlb::place(&cloud.api, input), pool::choose(cloud, input));
    let placement = placement.map_err(Problems::from);
    let pool = pool.map_err(Problems::from);
    Problems::both(placement, pool).map(|(placement, pool)| Resolved { placement, pool })
}
