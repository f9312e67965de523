//! autoneg's template for the names of backend services.

use std::str::FromStr;

use trimtab_core::{Digest, ObjectName};

use crate::names::{LONGEST_NAME, trim_evenly};

const HASH_LENGTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Namespace,
    Name,
    Port,
    Hash,
}

#[derive(Clone, Debug)]
pub(crate) struct Template(Vec<Piece>);

impl FromStr for Template {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let piece = |piece| match piece {
            "{namespace}" => Ok(Piece::Namespace),
            "{name}" => Ok(Piece::Name),
            "{port}" => Ok(Piece::Port),
            "{hash}" => Ok(Piece::Hash),
            _ => Err("use {namespace}, {name}, {port} and {hash}, joined by hyphens"),
        };
        text.trim()
            .split('-')
            .map(piece)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Template {
    /// Fields that do not fit are cut in proportion, exactly as autoneg cuts them.
    pub(crate) fn name(&self, service: &ObjectName, port: u16) -> String {
        let ObjectName { namespace, name } = service;
        let port = port.to_string();
        let digest = Digest::of(&format!("{namespace};{name};{port}")).to_string();
        let hash = &digest[..HASH_LENGTH];

        let field = |piece: &Piece| match piece {
            Piece::Namespace => Some(namespace.as_str()),
            Piece::Name => Some(name.as_str()),
            Piece::Port => Some(port.as_str()),
            Piece::Hash => None,
        };
        let fields: Vec<&str> = self.0.iter().filter_map(field).collect();
        let hashes = self.0.len() - fields.len();
        let hyphens = self.0.len() - 1;
        let budget = LONGEST_NAME.saturating_sub(hashes * HASH_LENGTH + hyphens);

        let mut trimmed = trim_evenly(&fields, budget).into_iter();
        let part = |piece: &Piece| match piece {
            Piece::Hash => hash.to_owned(),
            _ => trimmed.next().unwrap_or_default(),
        };
        self.0.iter().map(part).collect::<Vec<_>>().join("-")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_as_autoneg_cuts_them() {
        let service = ObjectName {
            namespace: "payments-production-europe-west4".into(),
            name: "checkout-frontend-grpc-gateway-canary".into(),
        };
        let name = |template: &str| template.parse::<Template>().unwrap().name(&service, 8443);
        assert_eq!(
            name("{namespace}-{name}-{port}-{hash}"),
            "payments-production-eur-checkout-frontend-grpc-gate-84-5e8af9ab"
        );
        assert_eq!(
            name("{namespace}-{name}-{port}"),
            "payments-production-europe--checkout-frontend-grpc-gateway--844"
        );
        assert_eq!(
            name("{name}-{port}"),
            "checkout-frontend-grpc-gateway-canary-8443"
        );
        assert!("be-{name}".parse::<Template>().is_err());
    }
}
