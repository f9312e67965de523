//! Keeps the state in a file that several processes share, or in memory.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::state::{State, VERSION};

const LARGEST_FILE: u64 = 64 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Store {
    path: Option<PathBuf>,
    /// The file as last read or written, to spare parsing it again.
    text: Option<Vec<u8>>,
    state: Arc<State>,
}

impl Store {
    pub(super) fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            text: None,
            state: Arc::default(),
        }
    }

    /// Needs no lock, since the file is only ever replaced whole.
    pub(super) fn load(&mut self) -> Result<Arc<State>, String> {
        if let Some(path) = &self.path {
            let text =
                read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            if text != self.text {
                let state = text
                    .as_deref()
                    .map_or(Ok(State::default()), parse)
                    .map_err(|fault| {
                        format!(
                            "{} is left as it is, since {fault}: repair it, or move it away",
                            path.display()
                        )
                    })?;
                (self.text, self.state) = (text, Arc::new(state));
            }
        }
        Ok(Arc::clone(&self.state))
    }

    /// The caller holds the lock `"lock"`.
    pub(super) fn save(&mut self, state: Arc<State>) -> Result<(), String> {
        if let Some(path) = &self.path {
            let written = write(path, &state);
            self.text =
                Some(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?);
        }
        self.state = state;
        Ok(())
    }

    /// Locks the file `<state file>.<extension>` until the result is dropped.
    pub(super) async fn lock(&self, extension: &str) -> Result<Option<File>, String> {
        let Some(state_file) = &self.path else {
            return Ok(None);
        };
        let path = state_file.with_added_extension(extension);
        let failed = |error: io::Error| format!("cannot lock {}: {error}", path.display());
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .map_err(failed)?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    let file = state_file.display();
                    return Err(format!(
                        "{file} is locked by another process: stop it, or use another --state-file"
                    ));
                }
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(10)).await,
            }
        }
    }
}

/// `None` for a file that is not there yet.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut text = Vec::new();
    if file.take(LARGEST_FILE + 1).read_to_end(&mut text)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            LARGEST_FILE >> 20
        )));
    }
    Ok(Some(text))
}

fn parse(text: &[u8]) -> Result<State, String> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err("it is UTF-16, not UTF-8".to_owned());
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let damaged = |error| format!("it is damaged ({error})");
    let Header { version } = serde_json::from_slice(text).map_err(damaged)?;
    if version != VERSION {
        return Err(format!(
            "it has version {version}, and this release reads version {VERSION}"
        ));
    }
    let state: State = serde_json::from_slice(text).map_err(damaged)?;
    state.check().map(|()| state)
}

fn write(path: &Path, state: &State) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec_pretty(state)?;
    text.push(b'\n');
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty());
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o644))
        .tempfile_in(directory.unwrap_or(Path::new(".")))?;
    file.write_all(&text)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(text)
}
