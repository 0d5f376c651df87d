//! How far a pull is, from what the engine says of each layer.

use std::collections::HashMap;

use bollard::models::CreateImageInfo;
use stowline_model::pull::PullProgress;

/// The bytes done and in all, once a layer's download has begun.
#[derive(Default)]
pub(super) struct Layers(HashMap<String, Option<(u64, u64)>>);

impl Layers {
    pub(super) fn note(&mut self, CreateImageInfo { id, status, progress_detail, .. }: CreateImageInfo) {
        let Some(id) = id else { return };
        match status.as_deref().unwrap_or_default() {
            "Pulling fs layer" | "Waiting" => _ = self.0.entry(id).or_default(),
            "Downloading" => {
                let detail = progress_detail.unwrap_or_default();
                let [done, total] =
                    [detail.current, detail.total].map(|bytes| bytes.unwrap_or(0).max(0).cast_unsigned());
                self.0.insert(id, Some((done, total.max(done))));
            }
            "Download complete" | "Extracting" | "Pull complete" | "Already exists" => {
                let layer = self.0.entry(id).or_default();
                let (_, total) = layer.unwrap_or_default();
                *layer = Some((total, total));
            }
            _ => {}
        }
    }

    /// Returns `None` until something is being downloaded.
    pub(super) fn progress(&self) -> Option<PullProgress> {
        let begun = || self.0.values().flatten();
        let progress = PullProgress {
            done_bytes: begun().fold(0, |sum, (done, _)| sum.saturating_add(*done)),
            total_bytes: begun().fold(0, |sum, (_, total)| sum.saturating_add(*total)),
            queued_layers: self.0.len() - begun().count(),
        };
        (progress.total_bytes > 0).then_some(progress)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn layers_add_up_and_unpacking_does_not_count_as_downloading() {
        let mut layers = Layers::default();
        for (id, status, current, total, expected) in [
            ("latest", "Pulling from app", 0, 0, None),
            ("a", "Already exists", 0, 0, None),
            ("b", "Pulling fs layer", 0, 0, None),
            ("c", "Waiting", 0, 0, None),
            ("b", "Downloading", 10, 100, Some((10, 100, 1))),
            ("c", "Downloading", 5, 50, Some((15, 150, 0))),
            ("b", "Download complete", 0, 0, Some((105, 150, 0))),
            ("b", "Extracting", 1, 100, Some((105, 150, 0))),
        ] {
            let event =
                json!({"id": id, "status": status, "progressDetail": {"current": current, "total": total}});
            layers.note(from_value(event).unwrap());
            let found = layers
                .progress()
                .map(|progress| (progress.done_bytes, progress.total_bytes, progress.queued_layers));
            assert_eq!(found, expected, "{id} {status}");
        }
    }
}
