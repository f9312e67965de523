//! What keeps an object from being ready.

use std::fmt;

use serde::Serialize;

/// The reasons of the `Ready` condition. Events and metrics use the same words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub enum Reason {
    // The problems stand first, in the order in which they name a Service that has several.
    /// Only an edit of the object helps.
    InvalidConfiguration,
    /// Someone else holds what the object needs.
    Conflict,
    /// A call to the cloud has failed.
    CloudError,
    /// Something that the object needs is not there yet.
    DependencyNotReady,
    /// Changes are under way.
    Updating,
    /// Its resources are being deleted.
    Deleting,
    /// Changes are held back on request.
    Paused,
    /// The cloud matches the object.
    UpToDate,
}

impl Reason {
    pub(crate) const ALL: [Self; 8] = [
        Self::InvalidConfiguration,
        Self::Conflict,
        Self::CloudError,
        Self::DependencyNotReady,
        Self::Updating,
        Self::Deleting,
        Self::Paused,
        Self::UpToDate,
    ];

    /// The word that conditions, events and metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidConfiguration => "InvalidConfiguration",
            Self::Conflict => "Conflict",
            Self::CloudError => "CloudError",
            Self::DependencyNotReady => "DependencyNotReady",
            Self::Updating => "Updating",
            Self::Deleting => "Deleting",
            Self::Paused => "Paused",
            Self::UpToDate => "UpToDate",
        }
    }

    /// The reason that has this [word](Self::as_str).
    pub fn parse(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.as_str() == word)
    }

    pub(crate) fn is_problem(self) -> bool {
        self <= Self::DependencyNotReady
    }
}

/// One thing that is wrong, in words that say how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The kind of problem.
    pub reason: Reason,
    /// What is wrong, and how to fix it.
    pub message: String,
}

impl Problem {
    /// Only an edit of the Service helps.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self {
            reason: Reason::InvalidConfiguration,
            message: message.into(),
        }
    }

    /// Something that the Service needs is not there yet.
    pub fn missing(message: impl Into<String>) -> Self {
        Self {
            reason: Reason::DependencyNotReady,
            message: message.into(),
        }
    }

    /// Someone else holds what the Service needs.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self {
            reason: Reason::Conflict,
            message: message.into(),
        }
    }

    /// A call to the cloud has failed.
    pub fn cloud(message: impl Into<String>) -> Self {
        Self {
            reason: Reason::CloudError,
            message: message.into(),
        }
    }
}

/// Everything that is wrong, so that one edit can fix it all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Adds a problem, unless it is there already.
    pub fn push(&mut self, problem: Problem) {
        if !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Whether nothing is wrong.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `Ok(value)` if nothing is wrong.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }

    /// Both values, or the problems of both.
    pub fn both<A, B>(a: Result<A, Self>, b: Result<B, Self>) -> Result<(A, B), Self> {
        match (a, b) {
            (Ok(a), Ok(b)) => Ok((a, b)),
            (a, b) => Err(a.err().into_iter().chain(b.err()).flatten().collect()),
        }
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.0.iter().map(|problem| problem.reason).min()
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        let mut all = Self::default();
        all.extend(problems);
        all
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<_> = self
            .0
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        f.write_str(&messages.join("; "))
    }
}
