//! Node groups: their files, the protocol of the drivers that launch their machines, and two drivers.
//!
//! Nothing here decides when a machine comes or goes.

pub mod ec2;
pub mod file;
mod group;
pub mod local;
pub mod program;
pub mod protocol;

use stowline_bootstrap::Join;
use stowline_trust::certificate::{self, Certificate, Fingerprint};
use stowline_trust::{random, token};

pub use self::group::{Driver, Group, Launcher};

/// The drivers that `stowline driver` runs. No other program can take their names.
pub const BUILT_IN_DRIVERS: [&str; 2] = [local::NAME, ec2::NAME];

/// Returns what a new node needs to join the server at `url`. Its token is not valid until the server has
/// stored it.
pub fn new_join(url: &str, ca: Option<&Certificate>) -> Result<Join, stowline_bootstrap::Error> {
    let token = token::compose(random::bytes(), ca.map(|ca| Fingerprint::of(ca)));
    Ok(Join {
        ca_pem: ca.map(|ca| certificate::to_pem(std::slice::from_ref(ca))),
        ..Join::new(url.parse()?, token)
    })
}
