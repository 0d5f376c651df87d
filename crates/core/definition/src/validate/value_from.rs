//! Where a secret's value comes from: a parameter's name, or the ARN of a parameter or a secret.

use stowline_wire::Arn;
use stowline_wire::ecs::Secret;

use crate::invalid::Report;
use crate::members::{entries, given, is_in_secrets_manager, text};

const MAX_SOURCE_CHARACTERS: usize = 2048;

pub(super) fn check(report: &mut Report, list: &str, secrets: &Option<Vec<Secret>>) {
    for (index, secret) in entries(secrets) {
        report.require(format!("{list}[{index}].name"), given(&secret.name));
        report.without_nul(format!("{list}[{index}].name"), text(&secret.name));
        let member = format!("{list}[{index}].valueFrom");
        let Some(source) = report.require(&member, given(&secret.value_from)) else { continue };
        let name = text(&secret.name);
        if !Arn::is_meant(source) && !is_parameter(source) {
            report.add_with_owner(
                member,
                format!(
                    "The Systems Manager parameter name specified for secret {name} is invalid. The \
                     parameter name can be up to {MAX_SOURCE_CHARACTERS} characters and include the \
                     following letters and symbols: a-zA-Z0-9_.-/"
                ),
            );
        }
    }
}

/// Warns of a malformed ARN, which registers but stops the task that needs it.
pub(super) fn warn(report: &mut Report, list: &str, secrets: &Option<Vec<Secret>>) {
    for (index, secret) in entries(secrets) {
        let source = text(&secret.value_from);
        let (fits, form) = match is_in_secrets_manager(source) {
            true => (is_secret(source), "secretsmanager:REGION:ACCOUNT:secret:NAME[:JSON_KEY:STAGE:VERSION]"),
            false => (is_parameter(source), "ssm:REGION:ACCOUNT:parameter/NAME"),
        };
        if Arn::is_meant(source) && !fits {
            let message = format!("the ARN of secret {} should be arn:aws:{form}", text(&secret.name));
            report.add(format!("{list}[{index}].valueFrom"), message);
        }
    }
}

fn is_name(name: &str, symbols: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

fn is_secret(arn: &str) -> bool {
    let name = Arn::parse(arn)
        .and_then(|arn| arn.resource.strip_prefix("secret:"))
        .and_then(|rest| rest.split(':').next());
    arn.len() <= MAX_SOURCE_CHARACTERS && name.is_some_and(|name| is_name(name, "/_+=.@-"))
}

fn is_parameter(source: &str) -> bool {
    let name = match Arn::is_meant(source) {
        true => Arn::of("ssm", source).and_then(|arn| arn.resource.strip_prefix("parameter")),
        false => Some(source),
    };
    // A version or a label may follow a colon.
    source.len() <= MAX_SOURCE_CHARACTERS
        && name.is_some_and(|name| name.splitn(2, ':').all(|part| is_name(part, "_.-/")))
}
