//! Asks a Docker credential helper for a login.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::logins::Credentials;

const MAX_OUTPUT_BYTES: u64 = 256 << 10;
/// What every helper prints for a registry that it does not know.
const UNKNOWN: &str = "credentials not found";
/// The user name that marks the secret as an identity token.
const TOKEN_USER: &str = "<token>";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    pipe.ok_or(ErrorKind::BrokenPipe)?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// An error is fit to follow the program's name.
pub(super) async fn ask(
    program: &str,
    address: &str,
    limit: Duration,
) -> Result<Option<Credentials>, String> {
    let run = async {
        let mut command = tokio::process::Command::new(program);
        command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        // A helper that fails at once may not have read this.
        let _ = child.stdin.take().ok_or(ErrorKind::BrokenPipe)?.write_all(address.as_bytes()).await;
        tokio::try_join!(drain(child.stdout.take()), drain(child.stderr.take()), child.wait())
    };
    let late = |_| format!("did not answer within {}", humantime::format_duration(limit));
    let (out, err, status) =
        tokio::time::timeout(limit, run).await.map_err(late)?.map_err(|error| match error.kind() {
            ErrorKind::NotFound => "is not on the agent's PATH".to_owned(),
            _ => format!("cannot be run: {error}"),
        })?;
    if !status.success() {
        if out.contains(UNKNOWN) {
            return Ok(None);
        }
        // Helpers print their errors on either stream. What looks like an answer could hold a password.
        let words = [&out, &err]
            .into_iter()
            .filter(|text| !text.contains('{'))
            .flat_map(|text| text.split_whitespace());
        return Err(format!("failed ({status}): {:.200}", words.collect::<Vec<_>>().join(" ")));
    }
    let Answer { username, secret } =
        serde_json::from_str(&out).map_err(|_| "did not print JSON with Username and Secret")?;
    Ok((!secret.is_empty()).then(|| match &*username {
        TOKEN_USER => Credentials { identitytoken: Some(secret), ..Default::default() },
        _ => Credentials { username: Some(username), password: Some(secret), ..Default::default() },
    }))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    async fn answer(script: &str, limit: Duration) -> Result<Option<Credentials>, String> {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("helper").display().to_string();
        // Written by another process, since a file that this one has open for writing cannot be run.
        let write = ["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#, &program, script];
        assert!(std::process::Command::new("sh").args(write).status().unwrap().success());
        ask(&program, "a.test", limit).await
    }

    #[tokio::test]
    async fn a_helper_gives_a_token_or_nothing_or_a_problem_that_quotes_no_secret() {
        let limit = stowline_testkit::DEADLINE;
        let token = answer(r#"echo "{\"Username\":\"<token>\",\"Secret\":\"$1 $(cat)\"}""#, limit).await;
        assert_eq!(
            token,
            Ok(Some(Credentials { identitytoken: Some("get a.test".into()), ..Default::default() }))
        );
        assert_eq!(answer("echo credentials not found in native keychain; exit 1", limit).await, Ok(None));
        for (script, limit, words) in [
            (r#"echo '{"Secret":"hunter2"}'; echo locked >&2; exit 3"#, limit, "3): locked"),
            ("echo hunter2", limit, "did not print JSON"),
            ("exec sleep 600", Duration::from_millis(50), "did not answer within 50ms"),
        ] {
            let problem = answer(script, limit).await.unwrap_err();
            assert!(problem.contains(words) && !problem.contains("hunter2"), "{problem}");
        }
    }
}
