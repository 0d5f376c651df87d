use std::path::Path;
use std::time::Duration;

use serde_json::json;
use stowline_groups::Driver;
use stowline_groups::program::{DriverError, Program};
use stowline_groups::protocol::{List, Listed};
use stowline_testkit::{DEADLINE, wait_for};

/// Calls a shell script as a driver. The script gets the verb as `$1`.
async fn list(script: &str, settings: &str, limit: Duration) -> Result<Listed, DriverError> {
    let program =
        Program { path: "/bin/sh".into(), arguments: ["-c", script, "driver"].map(Into::into).into() };
    let settings = json!({"text": settings});
    let driver = Driver { name: "test".into(), cluster: "lab".into(), timeout_seconds: 1, settings };
    program.call(&driver.request("store", "rack", List {}), limit).await
}

async fn failure(script: &str) -> String {
    list(script, "", DEADLINE).await.unwrap_err().to_string()
}

/// Returns a script that starts a child, writes its id to the file, and hangs.
fn hanging(file: &Path) -> String {
    format!("sleep 600 & echo waiting >&2; echo $! >{0}.new; mv {0}.new {0}; wait", file.display())
}

fn wait_for_its_child_to_end(file: &Path) {
    let pid = std::fs::read_to_string(file).unwrap();
    wait_for("the driver's child to end", || {
        let state = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
        state.ok().is_none_or(|state| state.contains(") Z"))
    });
}

#[tokio::test]
async fn a_reply_may_have_unknown_members_and_the_request_may_go_unread() {
    let script = r#"printf '{"machines": [{"id": "%s", "clientToken": "t", "zone": 1}]}\r\n' "$1""#;
    let listed = list(script, &"x".repeat(1 << 20), DEADLINE).await.unwrap();
    assert_eq!(json!(listed), json!({"machines": [{"id": "list", "clientToken": "t"}]}));
}

#[tokio::test]
async fn a_daemon_that_keeps_the_output_open_does_not_hold_up_the_reply() {
    let script = r#"(while echo >&2; do sleep 0.1; done) & echo '{"machines": []}'"#;
    assert_eq!(list(script, "", DEADLINE).await.unwrap().machines, []);
}

#[tokio::test]
async fn each_kind_of_fault_is_reported_in_one_short_line() {
    for (script, words) in [
        ("printf 'no\\nsuch \\033pool\\n' >&2; exit 3", "failed (exit status: 3): no such pool"),
        ("yes noise | head -c 300000 >&2; echo at last >&2; exit 1", "noise at last"),
        ("kill -9 $$", "SIGKILL"),
        ("echo Launching...", "(it is not a JSON object in UTF-8 without a byte-order mark): Launching..."),
        ("echo '[[]]'", "not a JSON object"),
        ("printf '{\\377}'", "key must be a string"),
        ("true", "missing field `machines`"),
        (r#"echo '{"machines": [{"id": "a"}]}'"#, "missing field `clientToken`"),
        (r#"echo '{"machines": [{"id": "--all", "clientToken": "t"}]}'"#, "`id` must be"),
        (r#"echo '{"machines": []} {"machines": []}'"#, "trailing characters"),
        ("yes", "printed more than 16 MiB"),
    ] {
        let message = failure(script).await;
        assert!(
            message.contains(words) && message.len() < 700 && !message.contains(char::is_control),
            "{script}: {message}"
        );
    }
}

#[tokio::test]
async fn a_token_is_hidden_however_a_driver_echoes_it() {
    let token = stowline_trust::token::compose([0xab; 24], None);
    for script in ["cat >&2; exit 1", "cat", "base64 >&2; exit 1"] {
        let message =
            list(script, &format!("token = \"{token}\"\n"), DEADLINE).await.unwrap_err().to_string();
        assert!(
            message.contains("[hidden]") && !message.contains("abab") && !message.contains("YWJhYmFi"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_driver_that_hangs_is_killed_with_its_children() {
    let file = tempfile::tempdir().unwrap();
    let file = file.path().join("pid");
    // On a loaded machine the time may be up before the script has begun.
    let message = loop {
        let message = list(&hanging(&file), "", Duration::from_millis(300)).await.unwrap_err().to_string();
        if file.exists() {
            break message;
        }
    };
    assert!(message.starts_with("did not finish in 300ms, and was killed"), "{message}");
    wait_for_its_child_to_end(&file);
}

#[tokio::test(flavor = "multi_thread")]
async fn giving_up_on_a_call_kills_the_driver_with_its_children() {
    let file = tempfile::tempdir().unwrap();
    let file = file.path().join("pid");
    let script = hanging(&file);
    let call = tokio::spawn(async move { list(&script, "", DEADLINE * 10).await });
    wait_for("the driver to start", || file.exists());
    call.abort();
    wait_for_its_child_to_end(&file);
}
