//! Decides what a failed health check's output says about its container.

use stowline_model::observation::{ContainerObservation, ContainerStatus, Health};

const ENGINE: &str = "OCI runtime exec failed";

/// Returns whether the engine could not find or execute the check's own program.
pub fn lacks_program(output: &str) -> bool {
    output.starts_with(ENGINE) && output.contains("exec: \"")
}

/// Returns whether this is what a check leaves when its container exits under it, before the exit is reported.
fn is_cut_short(output: &str) -> bool {
    output == "exit code 137" || (output.starts_with(ENGINE) && !lacks_program(output))
}

/// Returns what the last failed check said, unless it never got to say anything.
pub fn check_output(seen: &ContainerObservation) -> Option<&str> {
    seen.health_output.as_deref().filter(|output| seen.health == Health::Unhealthy || !is_cut_short(output))
}

/// Returns the output, unless it would blame a check that had no part in the failure.
pub fn evidence(seen: &ContainerObservation) -> Option<&str> {
    let exited = seen.status == ContainerStatus::Stopped && seen.timeline.signalled_at.is_none();
    check_output(seen).filter(|_| seen.health == Health::Unhealthy || !exited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_failure_is_cut_short_unless_the_program_is_missing() {
        assert!(is_cut_short("OCI runtime exec failed: exec failed: cannot exec in a stopped container"));
        assert!(!is_cut_short("OCI runtime exec failed: exec failed: exec: \"curl\": not found in $PATH"));
        assert!(!is_cut_short("exit code 1"));
    }
}
