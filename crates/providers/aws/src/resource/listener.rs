use std::collections::BTreeSet;
use std::fmt;

use aws_sdk_elasticloadbalancingv2::types::{self as sdk, ProtocolEnum};
use trimtab_core::text::listed;
use trimtab_core::{Change, Field, Key};

/// A port on an NLB, which has one listener and one target group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) port: u16,
    /// The NLB's key.
    pub(crate) balancer: String,
}

impl Place {
    pub(crate) fn listener_key(&self) -> Key {
        Key::new(format!("listener {} of {}", self.port, self.balancer))
    }

    pub(crate) fn group_key(&self) -> Key {
        Key::new(format!("target group {} of {}", self.port, self.balancer))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Udp,
    TcpUdp,
    Tls,
    /// One that trimtab never asks for, such as QUIC.
    Other,
}

impl Transport {
    pub(crate) fn of(protocol: Option<&ProtocolEnum>) -> Self {
        let known = [Self::Tcp, Self::Udp, Self::TcpUdp, Self::Tls];
        known
            .into_iter()
            .find(|it| protocol == Some(&it.protocol()))
            .unwrap_or(Self::Other)
    }

    pub(crate) fn protocol(self) -> ProtocolEnum {
        self.to_string().as_str().into()
    }

    pub(crate) fn has_udp(self) -> bool {
        matches!(self, Self::Udp | Self::TcpUdp)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::TcpUdp => "TCP_UDP",
            Self::Tls => "TLS",
            Self::Other => "other",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tls {
    pub(crate) certificate: String,
    /// For SNI.
    pub(crate) extra_certificates: BTreeSet<String>,
    pub(crate) policy: String,
    pub(crate) alpn: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub(crate) place: Place,
    pub(crate) transport: Transport,
    pub(crate) tls: Option<Tls>,
    pub(crate) balancer: Option<String>,
    pub(crate) hostname: Option<String>,
    pub(crate) group: Option<String>,
}

impl Listener {
    /// The target group that it forwards everything to, if there is one.
    pub(crate) fn group_of(read: &sdk::Listener) -> Option<&str> {
        let action = read.default_actions().last()?;
        match action.forward_config().map(|config| config.target_groups()) {
            Some([only]) => only.target_group_arn(),
            _ => action.target_group_arn(),
        }
    }

    pub(crate) fn port_of(read: &sdk::Listener) -> u16 {
        read.port
            .and_then(|port| port.try_into().ok())
            .unwrap_or_default()
    }

    /// Without the certificates for SNI, which take a call of their own.
    pub(crate) fn of(read: &sdk::Listener, balancer: String, hostname: Option<String>) -> Self {
        let transport = Transport::of(read.protocol());
        let tls = Tls {
            certificate: listed(
                read.certificates()
                    .first()
                    .and_then(|it| it.certificate_arn()),
            ),
            extra_certificates: BTreeSet::new(),
            policy: read.ssl_policy.clone().unwrap_or_default(),
            alpn: read
                .alpn_policy()
                .first()
                .map_or("None".to_owned(), Clone::clone),
        };
        Self {
            place: Place {
                port: Self::port_of(read),
                balancer,
            },
            transport,
            tls: (transport == Transport::Tls).then_some(tls),
            balancer: read.load_balancer_arn.clone(),
            hostname,
            group: Self::group_of(read).map(str::to_owned),
        }
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        let tls = self.tls.clone().unwrap_or_default();
        vec![
            Field::output("nlb", self.balancer.as_ref(), Change::Replace),
            Field::new("protocol", self.transport, Change::InPlace),
            Field::output("target-group", self.group.as_ref(), Change::InPlace),
            Field::new("certificate", tls.certificate, Change::InPlace),
            Field::new(
                "sni-certificates",
                listed(tls.extra_certificates),
                Change::InPlace,
            ),
            Field::new("tls-policy", tls.policy, Change::InPlace),
            Field::new("alpn", tls.alpn, Change::InPlace),
        ]
    }
}
