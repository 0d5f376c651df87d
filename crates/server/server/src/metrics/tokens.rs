//! The tokens that open `GET /metrics`.
//!
//! Their digests are among the store's constants, which a follower can read too. Each server remembers
//! what it last read, since its metrics matter most while the database is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::shapes::{CreateMetricsToken, MetricsToken, MetricsTokensRevoked, RevokeMetricsTokens};
use crate::api::{Api, Reply};
use crate::credentials::{self, Credentials};
use crate::error::ApiError;
use crate::secret;

pub(crate) const CONSTANT: &str = "metrics-tokens";
const MAX_TOKENS: usize = 100;
/// However many strangers ask, the store is read at most once in this time.
const FRESH_FOR: Duration = Duration::from_secs(1);
const READ_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Tokens {
    credentials: Arc<Credentials>,
    digests: Mutex<Vec<String>>,
    /// When the store was last asked. Held while it is read or written.
    asked: Arc<tokio::sync::Mutex<Instant>>,
}

fn stored(credentials: &Credentials) -> Result<Vec<String>, credentials::Error> {
    Ok(credentials.get(CONSTANT)?.unwrap_or_default().lines().map(str::to_owned).collect())
}

impl Tokens {
    /// Blocks.
    pub(crate) fn open(credentials: Arc<Credentials>) -> Result<Self, credentials::Error> {
        let digests = Mutex::new(stored(&credentials)?);
        Ok(Self { credentials, digests, asked: Arc::new(Instant::now().into()) })
    }

    pub(super) async fn admit(self: &Arc<Self>, token: &str) -> bool {
        let _ = timeout(READ_WAIT, Arc::clone(self).refresh()).await;
        self.digests.lock().contains(&secret::digest(token))
    }

    async fn refresh(self: Arc<Self>) {
        let mut asked = Arc::clone(&self.asked).lock_owned().await;
        if asked.elapsed() > FRESH_FOR {
            let read = spawn_blocking(move || {
                if let Ok(digests) = stored(&self.credentials) {
                    *self.digests.lock() = digests;
                }
                *asked = Instant::now();
            });
            let _ = read.await;
        }
    }

    async fn change<T: Send + 'static>(
        self: Arc<Self>,
        change: impl FnOnce(&mut Vec<String>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = Arc::clone(&self.asked).lock_owned().await;
        let write = spawn_blocking(move || {
            let _turn = turn;
            let mut digests = stored(&self.credentials).map_err(ApiError::server)?;
            let result = change(&mut digests)?;
            self.credentials.put(CONSTANT, &digests.join("\n")).map_err(ApiError::server)?;
            *self.digests.lock() = digests;
            Ok(result)
        });
        write.await.map_err(ApiError::server)?
    }
}

pub(super) async fn create(api: &Api, _: CreateMetricsToken) -> Reply<CreateMetricsToken> {
    let add = |digests: &mut Vec<String>| {
        if digests.len() >= MAX_TOKENS {
            let message = format!("There can be {MAX_TOKENS} metrics tokens; revoke some first.");
            return Err(ApiError::new("LimitExceededException", message));
        }
        let token = format!("metrics-{}", secret::random_hex::<32>());
        digests.push(secret::digest(&token));
        Ok(MetricsToken { token })
    };
    Arc::clone(&api.metrics_tokens).change(add).await
}

pub(super) async fn revoke(api: &Api, request: RevokeMetricsTokens) -> Reply<RevokeMetricsTokens> {
    if request.all == request.token.is_some() {
        return Err(ApiError::invalid("Give either token or all."));
    }
    let named = request.token.map(|token| secret::digest(token.trim()));
    let remove = move |digests: &mut Vec<String>| match digests
        .extract_if(.., |digest| named.as_ref().is_none_or(|named| named == digest))
        .count()
    {
        0 if named.is_some() => Err(ApiError::invalid("There is no such metrics token.")),
        revoked => Ok(MetricsTokensRevoked { revoked }),
    };
    Arc::clone(&api.metrics_tokens).change(remove).await
}
