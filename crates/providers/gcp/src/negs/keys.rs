//! The annotations of NEG attachment.

pub(super) const PREFIX: &str = "controller.autoneg.dev/";
/// This is also the name of autoneg's finalizer.
pub(super) const LONG_FORM: &str = "controller.autoneg.dev/neg";
/// This is also the name of the finalizer of autoneg 1.
pub(super) const LEGACY_FORM: &str = "anthos.cft.dev/autoneg";
pub(super) const SYNC: &str = "controller.autoneg.dev/sync";
pub(super) const STATUS: &str = "controller.autoneg.dev/neg-status";
pub(super) const LEGACY_STATUS: &str = "anthos.cft.dev/autoneg-status";

pub(super) const PORT_NAME: &str = "controller.autoneg.dev/port-name";
pub(super) const PORT_NAMES: &str = "controller.autoneg.dev/port-names";
pub(super) const PORT: &str = "controller.autoneg.dev/port";
pub(super) const PORTS: &str = "controller.autoneg.dev/ports";
pub(super) const RATE: &str = "controller.autoneg.dev/max-rate-per-endpoint";
pub(super) const CONNECTIONS: &str = "controller.autoneg.dev/max-connections-per-endpoint";
pub(super) const BACKEND_SERVICE: &str = "controller.autoneg.dev/backend-service";
pub(super) const SHORT_FORM: [&str; 7] = [
    PORT_NAME,
    PORT_NAMES,
    PORT,
    PORTS,
    RATE,
    CONNECTIONS,
    BACKEND_SERVICE,
];

pub(crate) const EXPOSED: &str = "cloud.google.com/neg";
pub(super) const GROUP_STATUS: &str = "cloud.google.com/neg-status";
/// Where format 1 kept its record. It is read as a lead, and then removed.
pub(super) const FORMAT_1_RECORD: &str = "gcp.trimtab.dev/attachments";
