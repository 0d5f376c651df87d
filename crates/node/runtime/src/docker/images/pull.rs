//! One pull, with its retries.

use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::layers::Layers;
use crate::docker::client::{Client, status};
use crate::fault::{MISSING_IMAGE, REFUSED_LOGIN, mentions};
use crate::images::logins::{ChosenLogin, Credentials};
use crate::images::names::repository;
use crate::{Error, Limits};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

struct FailedAttempt {
    error: Error,
    is_permanent: bool,
}

/// A refusal that may be about the login says which one was sent.
pub(super) async fn pull(
    client: &Client,
    limits: &Limits,
    reference: &str,
    login: &ChosenLogin,
    layers: &Mutex<Layers>,
) -> Result<(), Error> {
    attempts(client, limits, reference, login, layers).await.map_err(|error| match error {
        Error::Refused(words) if mentions(&words, REFUSED_LOGIN) => {
            Error::Refused(format!("{words} ({login})"))
        }
        error => error,
    })
}

fn docker_credentials(login: &ChosenLogin) -> Option<DockerCredentials> {
    let Credentials { username, password, identitytoken, registrytoken } = login.credentials.clone()?;
    let serveraddress = Some(login.registry.clone());
    Some(DockerCredentials {
        username,
        password,
        identitytoken,
        registrytoken,
        serveraddress,
        ..Default::default()
    })
}

async fn attempts(
    client: &Client,
    limits: &Limits,
    reference: &str,
    login: &ChosenLogin,
    layers: &Mutex<Layers>,
) -> Result<(), Error> {
    let mut pause = limits.pull_retry_pause;
    for _ in 1..limits.pull_attempts {
        match attempt(client, limits.pull_inactivity_timeout, reference, login, layers).await {
            Err(FailedAttempt { error, is_permanent: false }) => {
                tracing::debug!("pulling {reference} again after: {error}")
            }
            outcome => return outcome.map_err(|failure| failure.error),
        }
        tokio::time::sleep(pause).await;
        pause = pause.saturating_mul(2).min(MAX_RETRY_DELAY);
    }
    attempt(client, limits.pull_inactivity_timeout, reference, login, layers)
        .await
        .map_err(|failure| failure.error)
}

async fn attempt(
    client: &Client,
    inactivity: Duration,
    reference: &str,
    login: &ChosenLogin,
    layers: &Mutex<Layers>,
) -> Result<(), FailedAttempt> {
    let api = client.connection().await.map_err(|error| FailedAttempt { error, is_permanent: false })?.api;
    let options = CreateImageOptions { from_image: Some(reference.to_owned()), ..Default::default() };
    let mut progress = api.create_image(Some(options), None, docker_credentials(login));
    loop {
        match tokio::time::timeout(inactivity, progress.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some(Ok(event))) => layers.lock().note(event),
            Ok(Some(Err(error))) => {
                let rejected = matches!(status(&error), Some(400..=404));
                return Err(match client.error(error) {
                    Error::Refused(words) => {
                        // Most registry faults have the status 500, so only the words tell which would come again.
                        let is_permanent = rejected
                            || [MISSING_IMAGE, REFUSED_LOGIN, &["x509:"]]
                                .iter()
                                .any(|phrases| mentions(&words, phrases));
                        let words = login.conceal(&words);
                        // A bare "manifest unknown" would leave the reader to guess which image.
                        let named = words.contains(repository(reference));
                        let words = if named { words } else { format!("{reference}: {words}") };
                        FailedAttempt { error: Error::Refused(words), is_permanent }
                    }
                    error => FailedAttempt { error, is_permanent: false },
                });
            }
            Err(_) => {
                let stall = humantime::format_duration(inactivity);
                let error = Error::Refused(format!("the pull of {reference} made no progress for {stall}"));
                return Err(FailedAttempt { error, is_permanent: false });
            }
        }
    }
}
