//! Looks up the NLB and the pool that a Service means.

mod inference;
mod nlb;
mod pool;

use trimtab_core::{DesireInput, Problems};
use uuid::Uuid;

pub(crate) use self::nlb::{Placement, description};
pub(crate) use self::pool::Pools;
use crate::Exoscale;
use crate::api::Api;

pub struct Resolved {
    pub(crate) placement: Placement,
    pub(crate) pool: Uuid,
}

pub(crate) async fn resolve(
    api: &Api,
    pools: &Pools,
    input: &DesireInput<'_, Exoscale>,
) -> Result<Resolved, Problems> {
    let (placement, pool) = tokio::join!(nlb::place(api, input), pools.choose(api, input));
    let (placement, pool) =
        Problems::both(placement.map_err(Into::into), pool.map_err(Into::into))?;
    Ok(Resolved { placement, pool })
}
