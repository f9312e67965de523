//! The smallest useful provider. Its cloud is a directory, with one JSON file for each resource.
//!
//! ```text
//! address ◀── forwarder (one for each port)
//! ```

mod api;
mod provider;
mod resource;

fn main() -> std::process::ExitCode {
    trimtab_cli::main::<provider::Example>()
}
