//! What an operator asks and ECS cannot answer in one call: how a cluster is doing, and why.

mod containers;
mod data;
mod diagnose;
pub(crate) mod find;
mod health;
mod node;
mod output;
mod overview;
mod pending;
mod service;
mod shapes;
mod stranded;
mod task;

use std::time::Duration;

use stowline_model::words::counted;

pub(crate) use self::health::own_words;
pub(crate) use self::node::impairment;
pub use self::shapes::*;
use crate::api::table::{Route, routes};

pub(crate) const ROUTES: &[Route] = &routes! {
    Read Cluster DescribeOverview => overview::describe,
    Read Cluster FindResources => find::resources,
    Read Cluster Diagnose => diagnose::diagnose,
    Read Cluster DescribeStatefulServices => data::describe,
    Deploy Cluster ReleaseService => data::release,
    Read Cluster ListStrandedTasks => stranded::list,
    Deploy Cluster StopStrandedTasks => stranded::stop,
};

/// In its largest unit, rounded down.
fn span(duration: Duration) -> String {
    let seconds = duration.as_secs().max(1);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, "second"));
    counted(seconds / size, unit)
}
