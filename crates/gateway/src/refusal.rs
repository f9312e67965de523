//! Why a condition does not hold.

/// Why a condition does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

/// The reasons of the Gateway API, and two of trimtab's for which it has no word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    AddressNotUsable,
    BackendNotFound,
    /// The name of the Gateway's Service is taken.
    Conflict,
    /// The Gateway has a Service, and its class does not exist.
    GatewayClassNotFound,
    Invalid,
    InvalidCertificateRef,
    InvalidKind,
    InvalidParameters,
    InvalidRouteKinds,
    ListenersNotValid,
    NoMatchingParent,
    NoResources,
    NotAllowed,
    NotAllowedByListeners,
    Pending,
    ProtocolConflict,
    RefNotPermitted,
    UnsupportedAddress,
    UnsupportedProtocol,
    UnsupportedValue,
}

impl Reason {
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            message: message.into(),
        }
    }

    /// The word in a condition.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::AddressNotUsable => "AddressNotUsable",
            Self::BackendNotFound => "BackendNotFound",
            Self::Conflict => "Conflict",
            Self::GatewayClassNotFound => "GatewayClassNotFound",
            Self::Invalid => "Invalid",
            Self::InvalidCertificateRef => "InvalidCertificateRef",
            Self::InvalidKind => "InvalidKind",
            Self::InvalidParameters => "InvalidParameters",
            Self::InvalidRouteKinds => "InvalidRouteKinds",
            Self::ListenersNotValid => "ListenersNotValid",
            Self::NoMatchingParent => "NoMatchingParent",
            Self::NoResources => "NoResources",
            Self::NotAllowed => "NotAllowed",
            Self::NotAllowedByListeners => "NotAllowedByListeners",
            Self::Pending => "Pending",
            Self::ProtocolConflict => "ProtocolConflict",
            Self::RefNotPermitted => "RefNotPermitted",
            Self::UnsupportedAddress => "UnsupportedAddress",
            Self::UnsupportedProtocol => "UnsupportedProtocol",
            Self::UnsupportedValue => "UnsupportedValue",
        }
    }
}
