//! Pagination. A token holds the last item of the page before, so items that come and go between
//! requests neither shift nor repeat the others.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stowline_wire::Operation;

use crate::ApiError;

pub const MAX_RESULTS: usize = 100;

pub struct Page<K> {
    operation: &'static str,
    size: usize,
    pub after: Option<K>,
}

impl<K: Serialize + DeserializeOwned> Page<K> {
    /// Reads a request's page size and token. `limit` is both the default size and the largest.
    pub fn new<R: Operation>(size: Option<i32>, token: Option<&str>, limit: usize) -> Result<Self, ApiError> {
        let size = size
            .map_or(Some(limit), |size| usize::try_from(size).ok().filter(|size| (1..=limit).contains(size)));
        let size =
            size.ok_or_else(|| ApiError::invalid(format!("maxResults must be between 1 and {limit}.")))?;
        let decode = |token| {
            let (operation, key): (String, K) = serde_json::from_slice(&hex::decode(token).ok()?).ok()?;
            (operation == R::NAME).then_some(key)
        };
        let invalid = || ApiError::invalid(format!("nextToken is not one that {} returned.", R::NAME));
        let after = token.filter(|token| !token.is_empty()).map(|token| decode(token).ok_or_else(invalid));
        Ok(Self { operation: R::NAME, size, after: after.transpose()? })
    }

    /// Does the same for a listing whose default size is less than its largest.
    pub fn sized<R: Operation>(
        size: Option<i32>,
        token: Option<&str>,
        default: i32,
    ) -> Result<Self, ApiError> {
        Self::new::<R>(size.or(Some(default)), token, MAX_RESULTS)
    }

    /// Returns how many items it takes to know whether another page follows.
    pub fn wanted(&self) -> usize {
        self.size + 1
    }

    /// Takes a page from items that begin after [`Page::after`], with the next token if more follow.
    pub fn cut<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> K,
    ) -> (Vec<T>, Option<String>) {
        let mut items: Vec<_> = items.into_iter().take(self.wanted()).collect();
        let more = items.len() > self.size;
        items.truncate(self.size);
        let token = items
            .last()
            .filter(|_| more)
            .and_then(|last| serde_json::to_vec(&(self.operation, key(last))).ok());
        (items, token.map(hex::encode))
    }
}
