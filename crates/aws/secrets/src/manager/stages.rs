//! A secret's versions, and the stages that move between them. Each stage is on one version at most.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stowline_gateway::ApiError;
use stowline_model::table::Cold;
use stowline_model::time::Timestamp;

use super::NOT_FOUND;
use crate::storage::MAX_VERSIONS;
use crate::validation_error;

pub(super) const CURRENT: &str = "AWSCURRENT";
const PREVIOUS: &str = "AWSPREVIOUS";
pub(super) const MAX_STAGES: usize = 20;
const MAX_STAGE_CHARACTERS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) id: String,
    pub(super) stages: BTreeSet<String>,
    pub(super) at: Timestamp,
    pub(super) binary: bool,
    /// The sealed value, which is Base64 if it is binary.
    pub(super) value: Cold<String>,
}

impl Version {
    /// Returns `None` for no stages, since AWS leaves out an empty list.
    pub(super) fn shown_stages(&self) -> Option<Vec<String>> {
        (!self.stages.is_empty()).then(|| self.stages.iter().cloned().collect())
    }
}

/// A secret's versions, oldest first. After an error they may be half changed, and must not be saved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Versions(Vec<Version>);

impl Versions {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Version> {
        self.0.iter()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Cold<String>> {
        self.0.iter_mut().map(|version| &mut version.value)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Version> {
        self.iter().find(|version| version.id == id)
    }

    pub(super) fn staged(&self) -> Option<BTreeMap<String, Vec<String>>> {
        let staged = self.iter().filter_map(|version| Some((version.id.clone(), version.shown_stages()?)));
        (!self.0.is_empty()).then(|| staged.collect())
    }

    fn version_with_stage(&self, stage: &str) -> Option<String> {
        self.iter().find(|version| version.stages.contains(stage)).map(|version| version.id.clone())
    }

    /// Adds a version, and drops the oldest one with no stage if there are too many. The first version is current
    /// whatever it asks for.
    pub(super) fn add(&mut self, version: Version, stages: &[String]) -> Result<(), ApiError> {
        let id = version.id.clone();
        self.0.push(version);
        if self.0.len() == 1 || stages.iter().any(|stage| stage == CURRENT) {
            self.set_stage(CURRENT, Some(&id))?;
        }
        stages.iter().try_for_each(|stage| self.set_stage(stage, Some(&id)))?;
        let unused = self.iter().position(|version| version.stages.is_empty());
        if let Some(oldest) = unused.filter(|_| self.0.len() > MAX_VERSIONS) {
            self.0.remove(oldest);
        }
        Ok(())
    }

    /// The caller must know where the stage is now, so that two rotations cannot undo each other.
    pub(super) fn move_stage(
        &mut self,
        stage: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<(), ApiError> {
        if let Some(id) = [from, to].into_iter().flatten().find(|id| self.get(id).is_none()) {
            return Err(ApiError::new(NOT_FOUND, format!("The secret has no version {id}.")));
        }
        let holder = self.version_with_stage(stage);
        let problem = match (holder.as_deref(), from, to) {
            (_, None, None) => "Give MoveToVersionId, RemoveFromVersionId or both.".to_owned(),
            (Some(holder), _, Some(to)) if holder == to => return Ok(()),
            (Some(holder), _, _) if from != Some(holder) => {
                format!("The stage {stage} is on version {holder}, so RemoveFromVersionId must name that.")
            }
            (None, Some(from), _) => format!("The stage {stage} is not on version {from}."),
            (_, _, None) if stage == CURRENT => format!("{CURRENT} can be moved, but not removed."),
            _ => return self.set_stage(stage, to),
        };
        Err(ApiError::invalid(problem))
    }

    fn set_stage(&mut self, stage: &str, to: Option<&str>) -> Result<(), ApiError> {
        if !(1..=MAX_STAGE_CHARACTERS).contains(&stage.chars().count()) {
            return Err(validation_error(format!(
                "A version stage has 1 to {MAX_STAGE_CHARACTERS} characters."
            )));
        }
        if let Some(former) =
            self.version_with_stage(stage).filter(|holder| stage == CURRENT && Some(&**holder) != to)
        {
            self.set_stage(PREVIOUS, Some(&former))?;
        }
        for version in &mut self.0 {
            version.stages.remove(stage);
            version.stages.extend((Some(&*version.id) == to).then(|| stage.to_owned()));
        }
        if self.iter().map(|version| version.stages.len()).sum::<usize>() > MAX_STAGES {
            let message = format!("A secret can have at most {MAX_STAGES} stages on all its versions.");
            return Err(ApiError::new("LimitExceededException", message));
        }
        Ok(())
    }
}
