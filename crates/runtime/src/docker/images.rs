//! Making images available: pull behaviours, retries, and one pull for all who wait on an image.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::query_parameters::CreateImageOptions;
use futures_util::future::{BoxFuture, WeakShared};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::client::{Client, optional, status};
use crate::common::{REGION_VARIABLES, within};
use crate::{Error, Image, Limits, PullBehavior};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// At this size the cache starts afresh.
const MAX_REMEMBERED_IMAGES: usize = 1024;

/// Docker gives most registry faults the status 500, so only its words tell which would come again.
const LASTING_FAULTS: [&str; 10] = [
    "not found",
    "manifest unknown",
    "does not exist",
    "denied",
    "unauthorized",
    "authentication required",
    "no basic auth credentials",
    "no matching manifest",
    "invalid reference",
    "x509:",
];

type Pull = BoxFuture<'static, Result<(), Error>>;

pub(super) struct Images {
    client: Arc<Client>,
    limits: Limits,
    /// Holds an empty file for each image that this agent has pulled.
    pulled: PathBuf,
    pulls: Mutex<HashMap<String, WeakShared<Pull>>>,
    /// From the latest look at each image, which spares `create` another.
    sets_region: Mutex<HashMap<String, bool>>,
}

impl Images {
    pub(super) fn new(client: Arc<Client>, limits: Limits, pulled: PathBuf) -> Self {
        Self { client, limits, pulled, pulls: Mutex::default(), sets_region: Mutex::default() }
    }

    pub(super) async fn ensure(&self, image: &str, behavior: PullBehavior) -> Result<Image, Error> {
        let reference = reference(image)?;
        let receipt = self.pulled.join(hex::encode(Sha256::digest(&reference)));
        let cache_first = match behavior {
            PullBehavior::Default | PullBehavior::Always => false,
            PullBehavior::Once => receipt.exists(),
            PullBehavior::PreferCached => true,
        };
        if cache_first && let Some(cached) = self.inspect(&reference).await? {
            return Ok(cached);
        }
        let Err(error) = self.shared_pull(&reference).await else {
            if let Err(error) = tokio::fs::write(&receipt, "").await {
                tracing::warn!("the pull of {image} is not recorded in {}: {error}", self.pulled.display());
            }
            let removed = || Error::Refused(format!("{image} was removed just after it was pulled"));
            return self.inspect(&reference).await?.ok_or_else(removed);
        };
        match behavior {
            PullBehavior::Always | PullBehavior::Once => Err(error),
            PullBehavior::Default | PullBehavior::PreferCached => {
                let cached = self.inspect(&reference).await?.ok_or_else(|| error.clone())?;
                tracing::warn!("using the cached {image}, since it cannot be pulled: {error}");
                Ok(cached)
            }
        }
    }

    /// Whether the image's own environment names a region.
    pub(super) async fn sets_region(&self, image: &str) -> Result<bool, Error> {
        let reference = reference(image)?;
        let known = || self.sets_region.lock().get(&reference).copied();
        if known().is_none() {
            self.inspect(&reference).await?;
        }
        Ok(known().unwrap_or(false))
    }

    async fn inspect(&self, reference: &str) -> Result<Option<Image>, Error> {
        let api = self.client.connection().await?.api;
        let Some(reply) = optional(self.client.call(api.inspect_image(reference)).await)? else {
            return Ok(None);
        };
        let variables = reply.config.and_then(|config| config.env).unwrap_or_default();
        let mut names = variables.iter().filter_map(|variable| variable.split('=').next());
        let mut known = self.sets_region.lock();
        if known.len() >= MAX_REMEMBERED_IMAGES {
            known.clear();
        }
        known.insert(reference.to_owned(), names.any(|name| REGION_VARIABLES.contains(&name)));
        Ok(Some(Image { digest: digest(reference, &reply.repo_digests.unwrap_or_default()) }))
    }

    /// The map holds pulls weakly, so the last waiter to leave drops the request, and Docker gives up.
    fn shared_pull(&self, reference: &str) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut pulls = self.pulls.lock();
        let unfinished = |pull: &WeakShared<Pull>| pull.upgrade().filter(|pull| pull.peek().is_none());
        pulls.retain(|_, pull| unfinished(pull).is_some());
        pulls.get(reference).and_then(unfinished).unwrap_or_else(|| {
            let (client, limits, name) = (self.client.clone(), self.limits.clone(), reference.to_owned());
            let pull = async move { within(limits.pull_timeout, pull(&client, &limits, &name)).await };
            let pull = pull.boxed().shared();
            pulls.extend(pull.downgrade().map(|weak| (reference.to_owned(), weak)));
            pull
        })
    }
}

struct Failure {
    error: Error,
    lasting: bool,
}

async fn pull(client: &Client, limits: &Limits, reference: &str) -> Result<(), Error> {
    let mut pause = limits.pull_retry_pause;
    for _ in 1..limits.pull_attempts {
        match attempt(client, limits.pull_inactivity_timeout, reference).await {
            Err(Failure { error, lasting: false }) => {
                tracing::debug!("pulling {reference} again after: {error}")
            }
            outcome => return outcome.map_err(|failure| failure.error),
        }
        tokio::time::sleep(pause).await;
        pause = pause.saturating_mul(2).min(LONGEST_PAUSE);
    }
    attempt(client, limits.pull_inactivity_timeout, reference).await.map_err(|failure| failure.error)
}

async fn attempt(client: &Client, inactivity: Duration, reference: &str) -> Result<(), Failure> {
    let api = client.connection().await.map_err(|error| Failure { error, lasting: false })?.api;
    let options = CreateImageOptions { from_image: Some(reference.to_owned()), ..Default::default() };
    let mut progress = api.create_image(Some(options), None, None);
    loop {
        match tokio::time::timeout(inactivity, progress.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some(Ok(_))) => {}
            Ok(Some(Err(error))) => {
                let rejected = matches!(status(&error), Some(400..=404));
                return Err(match client.error(error) {
                    Error::Refused(words) => {
                        let lasting = rejected || is_lasting(&words);
                        // A bare "manifest unknown" would leave the reader to guess which image.
                        let named = words.contains(repository(reference));
                        let words = if named { words } else { format!("{reference}: {words}") };
                        Failure { error: Error::Refused(words), lasting }
                    }
                    error => Failure { error, lasting: false },
                });
            }
            Err(_) => {
                let stall = humantime::format_duration(inactivity);
                let error = Error::Refused(format!("the pull of {reference} made no progress for {stall}"));
                return Err(Failure { error, lasting: false });
            }
        }
    }
}

fn is_lasting(message: &str) -> bool {
    let message = message.to_lowercase();
    LASTING_FAULTS.iter().any(|words| message.contains(words))
}

/// The name with a tag or digest, since Docker would pull every tag of a bare one. It becomes part of a
/// request's path, so it may hold nothing that changes the path's meaning.
fn reference(image: &str) -> Result<String, Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-:@[]".contains(c);
    if image.split('/').any(|part| part.is_empty() || part.starts_with('.') || !part.chars().all(plain)) {
        return Err(Error::Refused(format!("{image:?} is not a valid image name")));
    }
    Ok(if repository(image) == image { format!("{image}:latest") } else { image.to_owned() })
}

fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}

/// One image can have come from several repositories, under a different digest in each.
fn digest(reference: &str, known: &[String]) -> Option<String> {
    fn short(name: &str) -> &str {
        let name = name.trim_start_matches("index.docker.io/").trim_start_matches("docker.io/");
        name.trim_start_matches("library/")
    }
    let pinned = reference.split_once('@');
    let mut known = known.iter().filter_map(|entry| entry.split_once('@'));
    let found = pinned.or_else(|| known.find(|(name, _)| short(name) == short(repository(reference))));
    found.map(|(_, digest)| digest.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untagged_name_becomes_latest() {
        for (image, expected) in [
            ("nginx", "nginx:latest"),
            ("host:5000/team/app", "host:5000/team/app:latest"),
            ("host:5000/app:1", "host:5000/app:1"),
            ("app@sha256:ab", "app@sha256:ab"),
        ] {
            assert_eq!(reference(image).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_name_cannot_change_a_request() {
        for image in ["", "/a", "a//b", "../containers/x", "a?b", "a#b", "a b", "a%2f", "é"] {
            assert!(reference(image).is_err(), "{image}");
        }
    }

    #[test]
    fn the_digest_is_that_of_the_named_repository() {
        let known = ["mirror/nginx@sha256:1".to_owned(), "nginx@sha256:2".to_owned()];
        assert_eq!(digest("docker.io/library/nginx:1", &known).as_deref(), Some("sha256:2"));
        assert_eq!(digest("nginx@sha256:3", &known).as_deref(), Some("sha256:3"));
        assert_eq!(digest("retagged:1", &known), None);
    }
}
