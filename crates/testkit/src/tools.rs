//! Where etcd and kube-apiserver are.

use std::env;
use std::path::PathBuf;

/// `KUBEBUILDER_ASSETS` first, then `PATH`, then the cache that `cargo xtask` fills.
pub fn find(program: &str) -> Option<PathBuf> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let directories =
        assets.into_iter().chain(env::split_paths(&path)).chain(cache().map(|it| it.join("bin")));
    directories.map(|directory| directory.join(program)).find(|candidate| candidate.is_file())
}

/// The directory whose `bin` holds installed tools.
pub fn cache() -> Option<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(base.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("trimtab/kubernetes-1.34"))
}
