//! Runs a test in a network namespace of its own, which has its own firewall and no way out.

use std::env;
use std::process::Command;

use crate::skip;

/// The namespace's one address that is not loopback.
pub const OWN_ADDRESS: &str = "203.0.113.5";
const INSIDE: &str = "STOWLINE_TEST_IN_OWN_NETWORK";

/// A test begins with `if !in_own_network("its::full::name") { return }`. Outside the namespace, this runs
/// that test again inside, and panics if it fails there.
pub fn in_own_network(test: &str) -> bool {
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let unshared = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-ec", script]);
        command
    };
    let prepare = format!("ip link set lo up; ip address add {OWN_ADDRESS}/32 dev lo");
    if !unshared(&prepare).output().is_ok_and(|done| done.status.success()) {
        skip("a network namespace takes root, unshare and ip");
        return false;
    }
    let mut again = unshared(&format!(r#"{prepare}; exec "$0" --exact "$1""#));
    again.arg(env::current_exe().expect("the test has a file")).arg(test).env(INSIDE, "true");
    let done = again.output().expect("unshare starts");
    let [out, err] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(done.status.success() && out.contains(" 1 passed;"), "{out}{err}");
    eprint!("{err}");
    false
}
