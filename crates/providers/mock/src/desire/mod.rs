//! The resources that a Service should have.

mod builder;
mod frontends;
mod listeners;
mod pools;

use trimtab_core::{DesiredState, Problems};

pub(crate) use self::builder::Builder;
pub(crate) use self::pools::{node_pool, own_pool};
use crate::resource::Item;

impl Builder<'_> {
    pub(crate) fn build(mut self) -> Result<DesiredState<Item>, Problems> {
        self.check_cluster()?;
        let load_balancers = self.load_balancers();
        let pool = self.pool().map_err(Problems::from);
        let (load_balancers, pool) = Problems::both(load_balancers, pool)?;
        let check = self.health_check();

        let mut conflicts = Problems::default();
        for load_balancer in &load_balancers {
            conflicts.extend(self.port_conflicts(load_balancer));
            self.listeners(load_balancer, &pool, check.as_ref());
        }
        conflicts.or(self.desired)
    }
}
