//! The flags of endpoint groups and of the custom resources.

mod negs;
mod template;

pub(crate) use self::negs::{NegOptions, amount};
use crate::names::project_id;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct CustomOptions {
    /// Further projects that custom resources may be in or refer to
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = project_id)]
    pub(crate) allow_project: Vec<String>,
}
