//! Registers typed tables, reads their cold rows, and seals their values again when the key file is rotated.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use stowline_control::{Control, TableType};
use stowline_engine::vault::Vault;
use stowline_model::stored;
use stowline_model::table::{Cold, Row, Sealed};

use crate::{ApiError, Leader};

/// One step of a rotation ends when it has this many rows, or this many bytes of cold rows.
const ROWS_PER_STEP: usize = 200;
const BYTES_PER_STEP: usize = 1 << 20;

/// This is a table that a [`Service`](crate::Service) owns.
pub struct RegisteredTable {
    pub(crate) table_type: TableType,
    pub(crate) reseal: fn(&Leader) -> BoxFuture<'_, Result<(), ApiError>>,
}

impl RegisteredTable {
    pub fn of<R: Row>() -> Self {
        Self { table_type: TableType::of::<R>(), reseal: |leader| Box::pin(reseal::<R>(leader)) }
    }
}

/// This holds the cold rows that one view has asked for, and then their bodies.
#[derive(Default)]
pub struct ColdRows {
    requested: Vec<u64>,
    bodies: BTreeMap<u64, String>,
}

impl ColdRows {
    pub fn request<T>(&mut self, cold: &Cold<T>) {
        self.requested.push(cold.id());
    }

    /// Parses a cold row that was requested.
    pub fn get<T: DeserializeOwned>(&self, cold: &Cold<T>) -> Result<T, ApiError> {
        let name = || format!("cold/{}", cold.id());
        let missing = || ApiError::server(format!("The store is damaged: its row {} is missing.", name()));
        stored::decode(self.bodies.get(&cold.id()).ok_or_else(missing)?, name).map_err(ApiError::server)
    }
}

impl Leader {
    /// Works as [`Leader::view`] does, and then reads the cold rows that `look` has requested. If a commit has
    /// deleted one in between, `look` runs again, so the result and the cold rows are always of one moment.
    pub async fn view_with_cold_rows<T>(
        &self,
        look: impl Fn(&Control, &mut ColdRows) -> Result<T, ApiError>,
    ) -> Result<(T, ColdRows), ApiError> {
        let mut previous = Vec::new();
        loop {
            let mut cold_rows = ColdRows::default();
            let result = self.view(|control, _| look(control, &mut cold_rows)).await?;
            let ids = cold_rows.requested.clone();
            if !ids.is_empty() {
                cold_rows.bodies = self.engine.read(move |reader| reader.cold_rows(&ids)).await?;
            }
            // A cold row that is missing although its owner still lists it is damage, which `get` reports.
            let is_newly_missing = |id| !cold_rows.bodies.contains_key(id) && !previous.contains(id);
            if !cold_rows.requested.iter().any(is_newly_missing) {
                return Ok((result, cold_rows));
            }
            previous = cold_rows.requested;
        }
    }
}

/// Tells whether the value was under the previous key, and is now under the current one.
fn reseal_value(vault: &Vault, sealed: Option<Sealed<'_>>) -> bool {
    let Some(Sealed { associated_data, ciphertext }) = sealed else { return false };
    vault.reseal(&associated_data, ciphertext).map(|resealed| *ciphertext = resealed).is_some()
}

/// Copies the rows of one step, and requests their cold rows.
fn next_rows<R: Row>(control: &Control, after: Option<&R::Key>, cold_rows: &mut ColdRows) -> Vec<R> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for mut row in control.table::<R>().rows(after).take(ROWS_PER_STEP).map(|row| R::clone(row)) {
        for cold in row.cold_rows() {
            cold_rows.request(cold);
            bytes += cold.bytes();
        }
        rows.push(row);
        if bytes >= BYTES_PER_STEP {
            break;
        }
    }
    rows
}

async fn reseal<R: Row>(leader: &Leader) -> Result<(), ApiError> {
    let (vault, mut after) = (&leader.vault, None);
    loop {
        let look = |control: &Control, cold_rows: &mut ColdRows| {
            Ok(next_rows::<R>(control, after.as_ref(), cold_rows))
        };
        let (rows, cold_rows) = leader.view_with_cold_rows(look).await?;
        let (keys, mut resealed) = (Vec::from_iter(rows.iter().map(R::key)), Vec::new());
        for row in &rows {
            for (position, cold) in row.clone().cold_rows().into_iter().enumerate() {
                let mut body = cold_rows.get(cold)?;
                if reseal_value(vault, row.sealed_in_cold_row(position, &mut body)) {
                    resealed.push((row.key(), cold.clone(), body));
                }
            }
        }
        let step = leader.engine.decide(|control, _| {
            resealed.iter().for_each(|(key, cold, body)| control.rewrite_cold_row::<R>(key, cold, body));
            for key in &keys {
                // The row is taken as it is now, since a request may have changed it.
                if let Some(mut row) = control.table::<R>().get(key).cloned().map(Arc::unwrap_or_clone)
                    && reseal_value(vault, row.sealed())
                {
                    control.put_row_past_limit(row);
                }
            }
        });
        step.await?;
        let Some(last) = keys.last() else { return Ok(()) };
        after = Some(last.clone());
    }
}
