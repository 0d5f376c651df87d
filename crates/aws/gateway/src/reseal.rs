//! Seals stored values again under the new key of a rotation.

use stowline_control::Control;
use stowline_engine::vault::Vault;
use stowline_model::record::Document;
use stowline_model::shelf::Shelf;

use crate::{ApiError, Leader};

/// Keep one step short.
const ENTRIES_PER_STEP: usize = 200;
const BYTES_PER_STEP: usize = 1 << 20;

/// Gives an entry's new body, or `None` to leave it as it is.
type Reseal = fn(&Vault, &str, &Document) -> Result<Option<Document>, ApiError>;

pub async fn shelf(leader: &Leader, shelf: Shelf, reseal: Reseal) -> Result<(), ApiError> {
    let mut next = Some(String::new());
    while let Some(from) = next {
        next = leader
            .engine
            .decide(|control, _| reseal_some(&leader.vault, control, shelf, &from, reseal))
            .await??;
    }
    Ok(())
}

/// Gives the entry to go on from.
fn reseal_some(
    vault: &Vault,
    control: &mut Control,
    shelf: Shelf,
    from: &str,
    reseal: Reseal,
) -> Result<Option<String>, ApiError> {
    let (mut changed, mut bytes, mut next) = (Vec::new(), 0, None);
    for (count, (name, body)) in control.shelf(shelf, from).enumerate() {
        if count >= ENTRIES_PER_STEP || bytes >= BYTES_PER_STEP {
            next = Some(name.clone());
            break;
        }
        bytes += body.0.len();
        changed.extend(reseal(vault, name, body)?.map(|body| (name.clone(), body)));
    }
    changed.into_iter().for_each(|(name, body)| control.shelve(shelf, &name, Some(body)));
    Ok(next)
}
