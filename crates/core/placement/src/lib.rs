//! Exact task placement that explains itself.
//!
//! A [`Request`] is a list of rules and strategies. A [`Fleet`] turns each rule into a set of instances,
//! ranks the instances that are in every set, and explains a refusal from the same sets. Nothing is
//! sampled, and a result depends only on the calls made and the random generator handed in.

mod evaluation;
mod explanation;
mod fleet;
mod hypothetical;
mod os_choice;
mod place;
mod rank;
mod report;
mod request;
mod resource;
mod rule;
mod wording;

pub use explanation::{Check, Explanation, FunnelStep, NearMiss, Relaxation, RuleKind, Share, Verdict};
pub use fleet::{Fleet, Node, Remaining};
pub use hypothetical::HypotheticalNode;
pub use place::{Placement, PlacementFailure};
pub use request::Request;
pub use rule::reason;
