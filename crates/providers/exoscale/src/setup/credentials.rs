//! The API key and its secret, which are fixed or follow a file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::file::read_text;

/// How long the file's content is trusted before it is read again.
const REREAD_AFTER: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Credentials {
    pub(crate) key: String,
    pub(crate) secret: SecretString,
}

impl Credentials {
    pub(crate) fn new(key: &str, secret: &SecretString) -> Result<Self, String> {
        let key = key.trim();
        let secret = secret.expose_secret().trim();
        // The key is not shown, in case it and the secret were swapped.
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic() && c != ',') {
            return Err("the API key is malformed: use the word that starts with EXO".to_owned());
        }
        if secret.is_empty() {
            return Err("the API secret is empty".to_owned());
        }
        Ok(Self {
            key: key.to_owned(),
            secret: secret.into(),
        })
    }

    fn from_file(path: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Content {
            api_key: String,
            api_secret: SecretString,
        }
        let content: Content = serde_json::from_str(&read_text(path)?).map_err(|error| {
            // The parser's own message may quote the secret.
            format!(
                "{} has a fault at line {}: use JSON with the strings api_key and api_secret",
                path.display(),
                error.line()
            )
        })?;
        Self::new(&content.api_key, &content.api_secret)
            .map_err(|fault| format!("{}: {fault}", path.display()))
    }

    /// Keeps the secret out of a text that came from outside.
    pub(crate) fn redact(&self, text: &str) -> String {
        text.replace(self.secret.expose_secret(), "[secret]")
    }
}

/// Credentials that are fixed, or follow a file.
#[derive(Debug)]
pub(crate) struct CredentialSource {
    file: Option<PathBuf>,
    last: Mutex<LastRead>,
}

#[derive(Debug)]
struct LastRead {
    credentials: Arc<Credentials>,
    read_at: Instant,
    fault: Option<String>,
}

impl LastRead {
    fn refresh(&mut self, path: &Path) {
        self.read_at = Instant::now();
        match Credentials::from_file(path) {
            Ok(credentials) => {
                self.credentials = Arc::new(credentials);
                self.fault = None;
            }
            Err(fault) if self.fault.as_ref() == Some(&fault) => {}
            Err(fault) => {
                tracing::warn!("keeping the previous credentials: {fault}");
                self.fault = Some(fault);
            }
        }
    }
}

impl CredentialSource {
    pub(crate) fn fixed(credentials: Credentials) -> Self {
        let last = LastRead {
            credentials: Arc::new(credentials),
            read_at: Instant::now(),
            fault: None,
        };
        Self {
            file: None,
            last: Mutex::new(last),
        }
    }

    pub(crate) fn file(path: PathBuf) -> Result<Self, String> {
        let credentials = Credentials::from_file(&path)
            .map_err(|fault| format!("the credentials file: {fault}"))?;
        Ok(Self {
            file: Some(path),
            ..Self::fixed(credentials)
        })
    }

    /// Reading on use also follows a mounted Secret, whose update swaps a link that watchers miss.
    pub(crate) fn current(&self) -> Arc<Credentials> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = &self.file
            && last.read_at.elapsed() >= REREAD_AFTER
        {
            last.refresh(path);
        }
        Arc::clone(&last.credentials)
    }
}
