//! Runs Cargo and other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        status.success(),
        "{} failed",
        Path::new(command.get_program()).display()
    );
    Ok(())
}

/// Builds and returns the executable of `package`'s target `target`.
///
/// The whole workspace is selected, so that dependencies get the same features every time and are
/// built only once.
pub fn executable(selection: &[&str], package: &str, target: &str) -> anyhow::Result<PathBuf> {
    let mut build = command();
    build
        .args([
            "build",
            "--workspace",
            "--message-format=json-render-diagnostics",
        ])
        .args(selection);
    let output = build
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    let mut ours = messages.filter(|message| {
        message["target"]["name"] == target
            && message["package_id"]
                .as_str()
                .is_some_and(|id| id.contains(package))
    });
    ours.find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("the build made no executable")
}
