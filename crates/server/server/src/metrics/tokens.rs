//! The tokens that open `GET /metrics`.
//!
//! Their digests are among the store's constants, which a follower can read too. Each server remembers
//! what it last read, since its metrics matter most while the database is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stowline_engine::vault::{self, Keyring};
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_trust::{random, token};
use stowline_wire::stowline::metrics::{
    CreateMetricsToken, MetricsToken, MetricsTokensRevoked, RevokeMetricsTokens,
};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

const MAX_TOKENS: usize = 100;
/// However many strangers ask, the store is read at most once in this time.
const CACHE_TIME: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Tokens {
    keyring: Arc<Keyring>,
    digests: Mutex<Vec<String>>,
    /// This is when the store was last read. Its lock is held while the store is read or written.
    last_read: Arc<tokio::sync::Mutex<Instant>>,
}

fn stored(keyring: &Keyring) -> Result<Vec<String>, vault::Error> {
    Ok(keyring.get(vault::METRICS_TOKENS)?.unwrap_or_default().lines().map(str::to_owned).collect())
}

impl Tokens {
    /// Loads the tokens. This blocks on the store.
    pub(crate) fn open(keyring: Arc<Keyring>) -> Result<Self, vault::Error> {
        let digests = Mutex::new(stored(&keyring)?);
        Ok(Self { keyring, digests, last_read: Arc::new(Instant::now().into()) })
    }

    pub(super) async fn is_valid(self: &Arc<Self>, token: &str) -> bool {
        let _ = timeout(READ_TIMEOUT, Arc::clone(self).refresh()).await;
        self.digests.lock().contains(&token::digest(token))
    }

    async fn refresh(self: Arc<Self>) {
        let mut last_read = Arc::clone(&self.last_read).lock_owned().await;
        if last_read.elapsed() > CACHE_TIME {
            let read = spawn_blocking(move || {
                if let Ok(digests) = stored(&self.keyring) {
                    *self.digests.lock() = digests;
                }
                *last_read = Instant::now();
            });
            let _ = read.await;
        }
    }

    async fn change<T: Send + 'static>(
        self: Arc<Self>,
        change: impl FnOnce(&mut Vec<String>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let guard = Arc::clone(&self.last_read).lock_owned().await;
        let write = spawn_blocking(move || {
            let _guard = guard;
            let mut digests = stored(&self.keyring).map_err(ApiError::server)?;
            let result = change(&mut digests)?;
            self.keyring.put(vault::METRICS_TOKENS, &digests.join("\n")).map_err(ApiError::server)?;
            *self.digests.lock() = digests;
            Ok(result)
        });
        write.await.map_err(ApiError::server)?
    }
}

pub(super) async fn create(leader: &Leader, _: &Caller, _: CreateMetricsToken) -> Reply<CreateMetricsToken> {
    let add = |digests: &mut Vec<String>| {
        if digests.len() >= MAX_TOKENS {
            let message = format!("There can be {MAX_TOKENS} metrics tokens; revoke some first.");
            return Err(ApiError::new("LimitExceededException", message));
        }
        let token = format!("metrics-{}", random::hex::<32>());
        digests.push(token::digest(&token));
        Ok(MetricsToken { token })
    };
    Arc::clone(leader.state::<Tokens>()).change(add).await
}

pub(super) async fn revoke(
    leader: &Leader,
    _: &Caller,
    request: RevokeMetricsTokens,
) -> Reply<RevokeMetricsTokens> {
    if request.all == request.token.is_some() {
        return Err(ApiError::invalid("Give either token or all."));
    }
    let named = request.token.map(|token| token::digest(token.trim()));
    let remove = move |digests: &mut Vec<String>| match digests
        .extract_if(.., |digest| named.as_ref().is_none_or(|named| named == digest))
        .count()
    {
        0 if named.is_some() => Err(ApiError::invalid("There is no such metrics token.")),
        revoked => Ok(MetricsTokensRevoked { revoked }),
    };
    Arc::clone(leader.state::<Tokens>()).change(remove).await
}
