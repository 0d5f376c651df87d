//! Docker's statistics, with the earlier sample and the network rates that ECS adds.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use stowline_model::observation::ContainerStatus;
use stowline_runtime::Error;

use super::{CACHE_TIME, Container, Task};

/// An older sample would give rates that say little of the present.
const OLDEST_SAMPLE: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A host process has no statistics, and gets an empty object.
pub(super) async fn of_container(container: &Container) -> Result<Value, Error> {
    let sample = async {
        let mut latest = container.statistics.lock().await;
        let earlier = latest.as_ref().filter(|(at, _)| at.elapsed() < OLDEST_SAMPLE);
        if let Some((_, sample)) = earlier.filter(|(at, _)| at.elapsed() < CACHE_TIME) {
            return Ok(sample.clone());
        }
        let sample = container.runtime.statistics(&container.context, earlier.is_none()).await?;
        let Some(mut sample) = sample.filter(Value::is_object) else { return Ok(json!({})) };
        if let Some((at, earlier)) = earlier {
            compare(&mut sample, earlier, at.elapsed());
        }
        *latest = Some((Instant::now(), sample.clone()));
        Ok(sample)
    };
    tokio::time::timeout(TIMEOUT, sample).await.unwrap_or(Err(Error::TimedOut(TIMEOUT)))
}

/// Returns the statistics by runtime id. A container that has stopped, or that the engine says nothing of, gets an
/// empty object.
pub(super) async fn of_task(task: &Task) -> Value {
    let observation = task.observation.borrow().clone();
    let entries = task.containers.iter().zip(observation.containers).map(|(container, seen)| async move {
        let id = seen.runtime_id?;
        let sample = match seen.status {
            ContainerStatus::Pending | ContainerStatus::Running => of_container(container).await.ok(),
            ContainerStatus::Stopped => None,
        };
        Some((id, sample.unwrap_or_else(|| json!({}))))
    });
    join_all(entries).await.into_iter().flatten().collect::<Map<_, _>>().into()
}

/// A restart sets the counters back, and the two samples then have nothing to do with each other.
fn compare(sample: &mut Value, earlier: &Value, elapsed: Duration) {
    let used = |sample: &Value| sample["cpu_stats"]["cpu_usage"]["total_usage"].as_u64();
    if used(sample) < used(earlier) {
        return;
    }
    (sample["preread"], sample["precpu_stats"]) = (earlier["read"].clone(), earlier["cpu_stats"].clone());
    let total = |sample: &Value, counter: &str| {
        Some(
            sample["networks"]
                .as_object()?
                .values()
                .filter_map(|interface| interface[counter].as_f64())
                .sum::<f64>(),
        )
    };
    let rate =
        |counter| Some((total(sample, counter)? - total(earlier, counter)?).max(0.0) / elapsed.as_secs_f64());
    if let (Some(received), Some(sent)) = (rate("rx_bytes"), rate("tx_bytes")) {
        sample["network_rate_stats"] = json!({"rx_bytes_per_sec": received, "tx_bytes_per_sec": sent});
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_come_from_the_earlier_sample_of_the_same_run() {
        let sample = |used: u64, bytes: u64| {
            let interface = json!({"rx_bytes": bytes, "tx_bytes": 7});
            json!({"read": used, "cpu_stats": {"cpu_usage": {"total_usage": used}}, "networks": {"a": interface, "b": interface}})
        };
        let (mut later, mut restarted) = (sample(30, 500), sample(1, 0));
        for sample_now in [&mut later, &mut restarted] {
            compare(sample_now, &sample(10, 100), Duration::from_secs(4));
        }
        assert_eq!(later["network_rate_stats"], json!({"rx_bytes_per_sec": 200.0, "tx_bytes_per_sec": 0.0}));
        assert_eq!(later["precpu_stats"]["cpu_usage"]["total_usage"], 10);
        assert_eq!(restarted, sample(1, 0));
    }
}
