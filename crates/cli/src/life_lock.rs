//! Proves that another replica on the same machine has died.
//!
//! Each replica locks a file that is named after it. The kernel frees the lock when the process
//! ends, however it ends, so a file that is there but not locked is that of a dead process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use trimtab_core::Digest;

pub(crate) struct LifeLock {
    directory: PathBuf,
    path: PathBuf,
    _held: File,
}

impl LifeLock {
    pub(crate) fn take(directory: PathBuf, identity: &str) -> io::Result<Self> {
        let path = path_for(&directory, identity);
        let file = File::create(&path)?;
        file.lock()?;
        Ok(Self {
            directory,
            path,
            _held: file,
        })
    }

    pub(crate) fn proves_dead(&self, identity: &str) -> bool {
        File::open(path_for(&self.directory, identity)).is_ok_and(|file| file.try_lock().is_ok())
    }

    /// Removes the file of a replica whose Leases have all been taken over.
    pub(crate) fn forget(&self, identity: &str) {
        if self.proves_dead(identity) {
            let _ = fs::remove_file(path_for(&self.directory, identity));
        }
    }
}

impl Drop for LifeLock {
    fn drop(&mut self) {
        // A file that stays behind is empty and harmless.
        let _ = fs::remove_file(&self.path);
    }
}

/// The identity comes from a Lease, so it must not go into a path as it is.
fn path_for(directory: &Path, identity: &str) -> PathBuf {
    directory.join(format!(".trimtab-{}.lock", Digest::of(identity)))
}
