//! What a server tells Prometheus about itself.
//!
//! The gateway and the engine count events as they happen. Everything else is read at the scrape.

mod fleet;
mod logs;
mod process;
mod scrape;
mod tokens;

use stowline_gateway::{Route, Service, routes};
use stowline_wire::stowline::metrics::{CreateMetricsToken, RevokeMetricsTokens};

pub(crate) use self::scrape::serve;
pub(crate) use self::tokens::Tokens;

pub(crate) struct Metrics;

impl Service for Metrics {
    fn routes(&self) -> &'static [Route] {
        routes! {
            Admin Global CreateMetricsToken [] => tokens::create,
            Admin Global RevokeMetricsTokens [] => tokens::revoke,
        }
    }
}
