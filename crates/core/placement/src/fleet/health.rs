//! Instances that are broken.
//!
//! An impaired instance takes no task. One that is set aside has failed to start tasks, which is weaker
//! evidence, so it still takes the tasks that no other working instance suits.

use std::collections::BTreeMap;

use stowline_model::id::InstanceId;

use super::{Fleet, Slot};
use crate::request::Request;
use crate::rule::Rule;

/// The reason for each instance that has one.
pub(super) type Faults = BTreeMap<Slot, Box<str>>;

impl Fleet {
    /// Records why the instance is impaired and why it is set aside. `None` clears a reason.
    pub fn set_health(&mut self, id: InstanceId, impaired: Option<&str>, set_aside: Option<&str>) {
        let Some(slot) = self.slot(id) else { return };
        for (faults, reason) in [(&mut self.impaired, impaired), (&mut self.set_aside, set_aside)] {
            match reason {
                Some(reason) => faults.insert(slot, reason.into()),
                None => faults.remove(&slot),
            };
        }
    }

    pub(crate) fn faults(&self, rule: &Rule) -> &Faults {
        if matches!(rule, Rule::Unimpaired) { &self.impaired } else { &self.set_aside }
    }

    /// Whether a working instance is among those that suit the request, however full it is.
    pub(crate) fn has_working(&self, request: &Request, mut suited: fixedbitset::FixedBitSet) -> bool {
        for rule in request.rules() {
            let applies = match rule {
                Rule::Active | Rule::Connected | Rule::Unimpaired | Rule::NotSetAside => true,
                _ => rule.is_constraint() && !matches!(rule, Rule::LinuxFirst(_)),
            };
            if applies {
                suited.intersect_with(&self.passing(rule, request));
            }
        }
        !suited.is_clear()
    }
}
