//! Removes images that this agent brought to the engine and that nothing needs, least recently used first.
//!
//! Nothing is forced, so the engine also refuses to take an image from under a container.

use std::collections::BTreeSet;

use bollard::models::ImageInspect;
use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};

use super::Puller;
use crate::Error;
use crate::common::now;
use crate::docker::Docker;
use crate::docker::client::optional;
use crate::images::ledger::Entry;
use crate::images::names::{locate, reference, repository};

impl Docker {
    pub(in crate::docker) async fn run_cleanup_cycle(&self) -> Result<Vec<String>, Error> {
        let puller = &self.images.puller;
        let (outdated, current) = self.toolbox.history().await?;
        for name in outdated {
            if let Some(id) = puller.id(&name).await? {
                puller.ledger.enter(id, &name).await;
            }
            self.toolbox.forget(&name).await;
        }
        if puller.ledger.entries().is_empty() {
            return Ok(Vec::new());
        }
        let removed = puller.remove_unused(current).await;
        puller.ledger.save().await;
        removed
    }
}

impl Puller {
    /// Removes the images that nothing needs. `toolbox` is in the ledger if this program has been upgraded
    /// and then put back.
    async fn remove_unused(&self, toolbox: Option<&str>) -> Result<Vec<String>, Error> {
        let (cleanup, mut removed) = (&self.settings.cleanup, Vec::new());
        let excluded = cleanup.excluded.iter().filter_map(|name| reference(name).ok());
        let excluded: BTreeSet<_> = excluded.chain(toolbox.map(str::to_owned)).collect();
        let (claims, _) = self.ledger.claims().await?;
        let needed = self.needed(&claims | &excluded).await?;
        self.ledger.note_use(needed.iter().map(String::as_str));

        let mut entries = self.ledger.entries();
        entries.retain(|(id, entry)| {
            !needed.contains(id) && now().since(entry.pulled_at) >= cleanup.minimum_age
        });
        entries.sort_by_key(|(_, entry)| entry.used_at);
        for (id, entry) in entries {
            if removed.len() >= cleanup.per_cycle {
                break;
            }
            let name = entry.names.first().unwrap_or(&id).clone();
            match self.remove(&id, &entry).await {
                Ok(true) => {
                    tracing::info!("removed the unused image {name}");
                    removed.push(name);
                }
                Ok(false) => {}
                Err(error @ Error::Unreachable(_)) => return Err(error),
                Err(error) => tracing::warn!("cannot remove the unused image {name}: {error}"),
            }
        }
        Ok(removed)
    }

    /// Returns the ids of the images with these names, and of those of any container, stopped or not ours
    /// too.
    async fn needed(&self, names: BTreeSet<String>) -> Result<BTreeSet<String>, Error> {
        let api = self.client.connection().await?.api;
        let options = ListContainersOptions { all: true, ..Default::default() };
        let containers = self.client.call(api.list_containers(Some(options))).await?;
        let mut ids: BTreeSet<_> =
            containers.into_iter().filter_map(|container| container.image_id).collect();
        for name in names {
            // A name that the engine will not even look at has no image.
            match self.id(&name).await {
                Err(error @ Error::Unreachable(_)) => return Err(error),
                found => ids.extend(found.ok().flatten()),
            }
        }
        Ok(ids)
    }

    /// Checks the image again, since the cycle has taken time. Returns whether it removed the image.
    async fn remove(&self, id: &str, entry: &Entry) -> Result<bool, Error> {
        let (claims, _no_new_claims) = self.ledger.claims().await?;
        if self.needed(claims).await?.contains(id) {
            return Ok(false);
        }
        let Some(names) = self.inspect_image(id).await?.and_then(|image| own_names(image, entry)) else {
            self.ledger.forget(id);
            return Ok(false);
        };
        let api = self.client.connection().await?.api;
        // The image goes with its last name. One whose tag has moved on may have none.
        for name in names.iter().map(String::as_str).chain([id]) {
            let options = RemoveImageOptions { noprune: true, ..Default::default() };
            optional(self.client.call(api.remove_image(name, Some(options), None)).await)?;
        }
        self.ledger.forget(id);
        Ok(true)
    }
}

/// Returns all of the image's names, unless someone else has given it one, which makes it theirs.
fn own_names(image: ImageInspect, entry: &Entry) -> Option<Vec<String>> {
    let (tags, digests) = (image.repo_tags.unwrap_or_default(), image.repo_digests.unwrap_or_default());
    let pulled = |name: &str, part: fn(&str) -> &str| {
        entry.names.iter().any(|known| locate(part(known)) == locate(part(name)))
    };
    let ours = tags.iter().all(|tag| pulled(tag, |whole| whole))
        && digests.iter().all(|digest| pulled(digest, repository));
    ours.then(|| [tags, digests].concat())
}
