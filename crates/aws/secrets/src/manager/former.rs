//! The ARNs that a secret had elsewhere, or before it was made again. Only a recorded one leads to it.

use std::sync::Arc;

use stowline_control::Control;
use stowline_definition::secret::split_suffix;
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_wire::stowline::secrets::{
    AddFormerSecretArn, FormerSecretArns, ListFormerSecretArns, RemoveFormerSecretArn,
};

use super::{Secret, check_name};
use crate::value_from;

const MAX_FORMER_ARNS: usize = 100;
const MAX_ARN_BYTES: usize = 2048;

/// Returns the secret's own part of an ARN that may go on to pick a key or a version, and the name and suffix that
/// end that part.
pub(super) fn split_arn(text: &str) -> Option<(&str, &str)> {
    let selection = value_from::arn(text, "secretsmanager")?.1.strip_prefix("secret:")?;
    let ending = selection.split(':').next()?;
    Some((&text[..text.len() - selection.len() + ending.len()], ending))
}

/// Says how to make a reference that names no secret name the one that it resembles, or a new one.
pub(crate) fn advice(control: &Control, reference: &str, ending: &str) -> Result<String, ApiError> {
    // A valid name is also safe to paste into a shell.
    check_name(ending)?;
    let create = |name| format!("`aws secretsmanager create-secret --name {name} --secret-string VALUE`");
    let Some((name, _)) = split_suffix(ending) else {
        return Ok(format!("Create it with {}.", create(ending)));
    };
    let own = split_arn(reference).map(|(arn, _)| arn).filter(|arn| is_shell_safe(arn));
    let arn = own.map_or_else(|| format!("arn:aws:secretsmanager:::secret:{ending}"), str::to_owned);
    let record = format!("`stowline secret former-arn {name} {arn}`");
    Ok(match Secret::named(control, name) {
        Some(_) => format!("If this is a former ARN of the secret {name}, record that with {record}."),
        None => format!(
            "Create it with {}. If its last six characters are an ARN's suffix, create {name} instead, and run {record}.",
            create(ending)
        ),
    })
}

fn is_shell_safe(arn: &str) -> bool {
    arn.len() <= MAX_ARN_BYTES && arn.chars().all(|c| c.is_ascii_alphanumeric() || ":/_+=.@-".contains(c))
}

impl Secret {
    /// Checks a former ARN of this secret, and returns it without any key or version, together with its suffix.
    fn parse_former_arn<'a>(&self, arn: &'a str) -> Result<(&'a str, &'a str), ApiError> {
        let parts = split_arn(arn.trim()).filter(|(arn, _)| is_shell_safe(arn));
        match parts.and_then(|(arn, ending)| Some((arn, split_suffix(ending)?))) {
            Some((arn, (name, suffix))) if name == self.name => Ok((arn, suffix)),
            _ => Err(ApiError::invalid(format!(
                "A former ARN of this secret is arn:aws:secretsmanager:REGION:ACCOUNT:secret:{}- and six letters or digits.",
                self.name
            ))),
        }
    }

    fn former_arns(&self) -> FormerSecretArns {
        FormerSecretArns {
            name: self.name.clone(),
            former_arns: self.former_arns.values().cloned().collect(),
        }
    }
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ListFormerSecretArns,
) -> Reply<ListFormerSecretArns> {
    leader.view(|control, _| Ok(Secret::get(control, &Some(request.name))?.former_arns())).await
}

pub(crate) async fn add(
    leader: &Leader,
    caller: &Caller,
    request: AddFormerSecretArn,
) -> Reply<AddFormerSecretArn> {
    leader
        .decide(caller, |control, _| {
            let mut secret = Arc::unwrap_or_clone(Secret::get(control, &Some(request.name))?);
            let (arn, suffix) = secret.parse_former_arn(&request.arn)?;
            let ending = format!("{}-{suffix}", secret.name);
            if Secret::by_ending(control, &ending, true).is_some_and(|other| other.name != secret.name) {
                return Err(ApiError::new(
                    "ResourceExistsException",
                    format!("That ARN names the secret {ending}."),
                ));
            }
            let is_new = secret.former_arns.insert(suffix.to_owned(), arn.to_owned()).is_none();
            if is_new && secret.former_arns.len() > MAX_FORMER_ARNS {
                let message = format!("A secret can have {MAX_FORMER_ARNS} former ARNs.");
                return Err(ApiError::new("LimitExceededException", message));
            }
            Ok(secret.save(control)?.former_arns())
        })
        .await
}

pub(crate) async fn remove(
    leader: &Leader,
    caller: &Caller,
    request: RemoveFormerSecretArn,
) -> Reply<RemoveFormerSecretArn> {
    leader
        .decide(caller, |control, _| {
            let mut secret = Arc::unwrap_or_clone(Secret::get(control, &Some(request.name))?);
            let (arn, suffix) = secret.parse_former_arn(&request.arn)?;
            if secret.former_arns.remove(suffix).is_none() {
                return Err(ApiError::invalid(format!(
                    "{arn} is not a former ARN of the secret {}.",
                    secret.name
                )));
            }
            Ok(secret.save(control)?.former_arns())
        })
        .await
}
