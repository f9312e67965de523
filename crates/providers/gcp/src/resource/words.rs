//! The API's words for schemes and protocols.

use trimtab_core::Scheme;

pub(crate) fn scheme_word(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Internal => "INTERNAL",
        Scheme::External => "EXTERNAL",
    }
}

pub(super) fn read_scheme(word: &str) -> Scheme {
    if word.starts_with("INTERNAL") {
        Scheme::Internal
    } else {
        Scheme::External
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transport {
    Tcp,
    Udp,
    Any,
}

impl Transport {
    pub(super) fn read(word: &str) -> Self {
        match word.to_lowercase().as_str() {
            "tcp" | "6" => Self::Tcp,
            "udp" | "17" => Self::Udp,
            _ => Self::Any,
        }
    }

    /// `any` is the word for [`Any`](Self::Any), which differs between kinds of resource.
    pub(crate) fn word(self, any: &'static str) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Any => any,
        }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }
}
