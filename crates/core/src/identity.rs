//! Who owns a cloud resource.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

/// Tells clusters that share a cloud account apart. Its alphabet fits every cloud's labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClusterId(String);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a cluster ID: use 1 to 63 lower-case letters, digits and hyphens", quoted(.0))]
pub struct InvalidClusterId(String);

impl FromStr for ClusterId {
    type Err = InvalidClusterId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.trim();
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if (1..=63).contains(&id.len()) && id.chars().all(allowed) {
            Ok(Self(id.to_owned()))
        } else {
            Err(InvalidClusterId(text.to_owned()))
        }
    }
}

impl TryFrom<String> for ClusterId {
    type Error = InvalidClusterId;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The UID is left out on purpose: a Service that is re-created inherits what remains.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: ClusterId,
    #[serde(flatten)]
    pub object: ObjectName,
}

impl Owner {
    /// Stands for the owner where a mark has little room.
    pub fn digest(&self) -> Digest {
        Digest::of(&format!("{}/{}", self.cluster, self.object))
    }
}

/// The first 64 bits of a SHA-256, written as 16 hexadecimal digits. Stored in clouds: never change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(u64);

impl Digest {
    pub fn of(text: &str) -> Self {
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
        Self(
            hash.as_ref()
                .iter()
                .take(8)
                .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        )
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16)
            .ok()
            .map(Self)
            .filter(|digest| digest.to_string() == text)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_the_start_of_sha256() {
        assert_eq!(Digest::of("abc").to_string(), "ba7816bf8f01cfea");
        assert_eq!(Digest::parse("ba7816bf8f01cfea"), Some(Digest::of("abc")));
        assert_eq!(Digest::parse("+a7816bf8f01cfea"), None);
    }

    #[test]
    fn cluster_ids_fit_cloud_labels() {
        assert_eq!(
            " prod-1\n".parse::<ClusterId>().unwrap().to_string(),
            "prod-1"
        );
        for bad in ["", "Prod", "a.b", &"a".repeat(64)] {
            assert!(bad.parse::<ClusterId>().is_err(), "{bad}");
        }
    }
}
