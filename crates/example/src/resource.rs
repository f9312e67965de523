//! Records as the planner sees them.

use trimtab_core::request::Scheme;
use trimtab_core::text::listed;
use trimtab_core::{Address, Change, Field, Key, Link, Resource, Role, Traffic};

use crate::api::Record;

pub const ADDRESS: Role = Role("trimtab.dev/Address");
pub const FORWARDERS: Role = Role("trimtab.dev/Forwarders");

impl Resource for Record {
    fn key(&self) -> Key {
        match &self.forwarding {
            None => Key::new("address"),
            Some(it) => Key::new(format!("forwarder {}/{}", it.protocol, it.port)),
        }
    }

    fn role(&self) -> Role {
        if self.forwarding.is_some() {
            FORWARDERS
        } else {
            ADDRESS
        }
    }

    fn label(&self) -> String {
        self.id.clone()
    }

    fn fields(&self) -> Vec<Field> {
        let Some(it) = &self.forwarding else {
            let labels = self
                .labels
                .iter()
                .map(|(key, value)| format!("{key}={value}"));
            return vec![Field::new("labels", listed(labels), Change::InPlace)];
        };
        vec![
            Field::output("ip", self.ip, Change::Replace),
            Field::new("node-port", it.node_port, Change::InPlace),
            Field::new("check-port", it.check_port, Change::InPlace),
            Field::new("backends", listed(&it.backends), Change::Backends),
        ]
    }

    fn traffic(&self) -> Traffic {
        let address = self.ip.map(Address::Ip);
        match self.forwarding {
            None => Traffic::Reserves {
                address,
                scheme: Scheme::External,
            },
            Some(_) => Traffic::Listens(Vec::from_iter(address)),
        }
    }

    fn links(&self) -> Vec<Link> {
        Vec::from_iter(
            self.forwarding
                .as_ref()
                .map(|_| Link::holds(Record::default().key())),
        )
    }

    fn bind(&mut self, address: &Self) {
        self.ip = address.ip;
    }
}
