//! The clouds that have a controller.

use clap::{Command, ValueEnum};
use trimtab_core::{Profile, Provider};
use trimtab_provider_aws::Aws;
use trimtab_provider_exoscale::Exoscale;
use trimtab_provider_gcp::Gcp;
use trimtab_provider_mock::Mock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cloud {
    Aws,
    Exoscale,
    Gcp,
    Mock,
}

impl Cloud {
    pub const ALL: [Self; 4] = [Self::Aws, Self::Exoscale, Self::Gcp, Self::Mock];

    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Aws => Aws::PROFILE,
            Self::Exoscale => Exoscale::PROFILE,
            Self::Gcp => Gcp::PROFILE,
            Self::Mock => Mock::PROFILE,
        }
    }

    /// The commands and flags of its controller.
    pub fn command_line(self) -> Command {
        match self {
            Self::Aws => trimtab_cli::definition::<Aws>(),
            Self::Exoscale => trimtab_cli::definition::<Exoscale>(),
            Self::Gcp => trimtab_cli::definition::<Gcp>(),
            Self::Mock => trimtab_cli::definition::<Mock>(),
        }
    }

    pub fn name(self) -> &'static str {
        self.profile().name
    }

    /// The name of its controller's package, which is also that of the binary.
    pub fn package(self) -> String {
        format!("trimtab-{}", self.name())
    }
}
