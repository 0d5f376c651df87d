//! Any user data gets a report, whose lines are counted from 1.

#![no_main]

use stowline_bootstrap::Platform;
use stowline_bootstrap::check::check;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let report =
        check(bytes, [None, Some(Platform::Ec2)][bytes.len() % 2], stowline_agent::check_ecs_config_line);
    assert!(report.findings.iter().all(|finding| finding.line != Some(0) && !finding.message.is_empty()));
});
