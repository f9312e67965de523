//! Records as the planner sees them.

use trimtab_core::{Address, Change, Field, Key, Link, Resource, Role, Scheme, Traffic};

use crate::api::{Forwarding, Record};

pub const ADDRESS: Role = Role("trimtab.dev/Address");
pub const FORWARDERS: Role = Role("trimtab.dev/Forwarders");

impl Resource for Record {
    fn key(&self) -> Key {
        match &self.forwarding {
            None => Key::new("address"),
            Some(Forwarding { protocol, port, .. }) => {
                Key::new(format!("forwarder {protocol}/{port}"))
            }
        }
    }

    fn role(&self) -> Option<Role> {
        match self.forwarding {
            Some(_) => Some(FORWARDERS),
            None => Some(ADDRESS),
        }
    }

    fn label(&self) -> String {
        self.id.clone()
    }

    fn fields(&self) -> Vec<Field> {
        let Some(forwarding) = &self.forwarding else {
            let labels = self
                .labels
                .iter()
                .map(|(key, value)| format!("{key}={value}"));
            return vec![Field::set("labels", labels, Change::InPlace)];
        };
        vec![
            Field::output("ip", self.ip, Change::Replace),
            Field::new("node-port", forwarding.node_port, Change::InPlace),
            Field::new("check-port", forwarding.check_port, Change::InPlace),
            Field::set("backends", &forwarding.backends, Change::Backends),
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
        match self.forwarding {
            Some(_) => vec![Link::holds(Record::default().key())],
            None => Vec::new(),
        }
    }

    fn bind(&mut self, address: &Self) {
        self.ip = address.ip;
    }
}
