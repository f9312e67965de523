//! Runs Cargo and other programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde::Deserialize;

/// xtask turns on the features that tests use, which a release must not have.
pub const WITHOUT_TEST_FEATURES: &str = "--exclude=xtask";

/// The root of the workspace.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // `cargo run` describes xtask in these variables. Build scripts that watch them would rerun.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// Runs a program to its end, and fails if that does.
pub fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = program_name(command);
    let status = command
        .status()
        .with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed");
    Ok(())
}

/// Like [`run`], but returns the program's standard output.
pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = program_name(command);
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn program_name(command: &Command) -> String {
    command.get_program().to_string_lossy().into_owned()
}

/// Builds the binary that has its package's name, and returns its path.
pub fn build_binary(package: &str, flags: &[&str]) -> anyhow::Result<PathBuf> {
    let flags = [&["--bin", package], flags].concat();
    build(package, package, &flags)
}

/// Builds a controller's end-to-end suite, and returns its path.
pub fn build_suite(package: &str) -> anyhow::Result<PathBuf> {
    build(package, "e2e", &["--test", "e2e"])
}

/// Cargo's message about something that it has built.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    target: Target,
    executable: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

fn build(package: &str, target: &str, flags: &[&str]) -> anyhow::Result<PathBuf> {
    // With the whole workspace selected, dependencies always get the same features, and so are
    // built only once.
    let mut cargo = command();
    cargo.args(["build", "--workspace"]).args(flags);
    let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
    let artifact = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .find(|artifact| artifact.target.name == target && artifact.package_id.contains(package))
        .context("the build made no executable")?;
    Ok(artifact.executable)
}
