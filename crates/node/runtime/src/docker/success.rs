//! Early news that a container which a sibling waits for has succeeded.
//!
//! The engine answers neither a wait nor a look until it has taken the container's network apart, which is
//! about a quarter of a short container's whole time. Its `die` event can come before that.

use std::collections::HashMap;
use std::future::pending;

use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use stowline_model::spec::{Condition, TaskSpec};
use stowline_model::time::Timestamp;

use super::Docker;
use crate::common::now;
use crate::{Context, Exit};

/// The engine replays events of this age, so one is not missed for having come first.
const REPLAY_SECONDS: i64 = 60;

impl Docker {
    /// Waits for the container's `die` event with the exit code 0. The future never resolves for another
    /// ending, or if the event is missed, so it must race an inspection.
    pub(super) async fn early_success(&self, context: &Context) -> Exit {
        match self.wait_for_die_event(context).await {
            Some(at) => Exit { code: Some(0), at, out_of_memory: false },
            None => pending().await,
        }
    }

    async fn wait_for_die_event(&self, context: &Context) -> Option<Timestamp> {
        if !can_use_die_event(&context.spec, context.index) {
            return None;
        }
        let (api, name) = (self.client.connection().await.ok()?.api, self.name(context).ok()?);
        let filters = [("type", "container"), ("event", "die"), ("container", &name)];
        let options = EventsOptions {
            since: Some((now().0 / 1000 - REPLAY_SECONDS).to_string()),
            filters: Some(HashMap::from(
                filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()])),
            )),
            ..Default::default()
        };
        let event = api.events(Some(options)).boxed().next().await?.ok()?;
        success_time(event, &name)
    }
}

/// With restarts the event might be an earlier run's, and ports are not free until the network is gone.
fn can_use_die_event(task: &TaskSpec, index: usize) -> bool {
    let awaits_end = |condition| matches!(condition, Condition::Success | Condition::Complete);
    task.containers
        .get(index)
        .is_some_and(|container| container.restart_policy.is_none() && container.ports.is_empty())
        && task.edges().iter().any(|edge| edge.dependency == index && awaits_end(edge.condition))
}

/// Returns the time of an exit with the code 0. Any other code needs an inspection, to tell whether memory
/// ran out.
fn success_time(event: EventMessage, name: &str) -> Option<Timestamp> {
    let attributes = event.actor?.attributes?;
    // The engine's filter also lets through names that merely begin with this one.
    (attributes.get("name")? == name && attributes.get("exitCode")? == "0")
        .then_some(Timestamp(event.time_nano? / 1_000_000))
}
