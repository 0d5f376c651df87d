//! The ARNs that a secret had elsewhere, or before it was made again. Only a recorded one leads to it.

use stowline_control::Control;
use stowline_definition::secret::split_suffix;
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_wire::stowline::secrets::{
    AddFormerSecretArn, FormerSecretArns, ListFormerSecretArns, RemoveFormerSecretArn,
};

use super::{Secret, check_name, decide};
use crate::rack::{Changes, SECRETS, record_key};
use crate::source;

const MAX_FORMER_ARNS: usize = 100;
const MAX_ARN_BYTES: usize = 2048;

/// The secret's own part of an ARN that may go on to pick a key or a version, and how that part ends.
pub(super) fn split_arn(text: &str) -> Option<(&str, &str)> {
    let selection = source::arn(text, "secretsmanager")?.1.strip_prefix("secret:")?;
    let ending = selection.split(':').next()?;
    Some((&text[..text.len() - selection.len() + ending.len()], ending))
}

/// For a reference that ends so and names no secret: how to make it name the one that it resembles, or a new one.
pub(crate) fn advice(control: &Control, reference: &str, ending: &str) -> Result<String, ApiError> {
    // A valid name is also safe to paste into a shell.
    check_name(ending)?;
    let create = |name| format!("`aws secretsmanager create-secret --name {name} --secret-string VALUE`");
    let Some((name, _)) = split_suffix(ending) else {
        return Ok(format!("Create it with {}.", create(ending)));
    };
    let own = split_arn(reference).map(|(arn, _)| arn).filter(|arn| is_plain(arn));
    let arn = own.map_or_else(|| format!("arn:aws:secretsmanager:::secret:{ending}"), str::to_owned);
    let record = format!("`stowline secret former-arn {name} {arn}`");
    Ok(match Secret::named(control, name)? {
        Some(_) => format!("If this is a former ARN of the secret {name}, record that with {record}."),
        None => format!(
            "Create it with {}. If its last six characters are an ARN's suffix, create {name} instead, and run {record}.",
            create(ending)
        ),
    })
}

fn is_plain(arn: &str) -> bool {
    arn.len() <= MAX_ARN_BYTES && arn.chars().all(|it| it.is_ascii_alphanumeric() || ":/_+=.@-".contains(it))
}

impl Secret {
    /// The ARN without what it picks, and its suffix.
    fn former<'a>(&self, arn: &'a str) -> Result<(&'a str, &'a str), ApiError> {
        let parts = split_arn(arn.trim()).filter(|(arn, _)| is_plain(arn));
        match parts.and_then(|(arn, ending)| Some((arn, split_suffix(ending)?))) {
            Some((arn, (name, suffix))) if name == self.name => Ok((arn, suffix)),
            _ => Err(ApiError::invalid(format!(
                "A former ARN of this secret is arn:aws:secretsmanager:REGION:ACCOUNT:secret:{}- and six letters or digits.",
                self.name
            ))),
        }
    }

    pub(super) fn record(&self) -> Result<Changes, ApiError> {
        let mut changes = Changes::default();
        changes.put(record_key(&self.name), self).map(|()| changes)
    }

    fn former_arns(self) -> FormerSecretArns {
        FormerSecretArns { name: self.name, former_arns: self.former_arns.into_values().collect() }
    }
}

pub(crate) async fn list(
    leader: &Leader,
    caller: &Caller,
    request: ListFormerSecretArns,
) -> Reply<ListFormerSecretArns> {
    decide(leader, caller, |control, _| Secret::get(control, &Some(request.name)).map(Secret::former_arns))
        .await
}

pub(crate) async fn add(
    leader: &Leader,
    caller: &Caller,
    request: AddFormerSecretArn,
) -> Reply<AddFormerSecretArn> {
    decide(leader, caller, |control, _| {
        let mut secret = Secret::get(control, &Some(request.name))?;
        let (arn, suffix) = secret.former(&request.arn)?;
        let ending = format!("{}-{suffix}", secret.name);
        if Secret::by_ending(control, &ending, true)?.is_some_and(|other| other.name != secret.name) {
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
        SECRETS.write(control, secret.record()?).map(|()| secret.former_arns())
    })
    .await
}

pub(crate) async fn remove(
    leader: &Leader,
    caller: &Caller,
    request: RemoveFormerSecretArn,
) -> Reply<RemoveFormerSecretArn> {
    decide(leader, caller, |control, _| {
        let mut secret = Secret::get(control, &Some(request.name))?;
        let (arn, suffix) = secret.former(&request.arn)?;
        if secret.former_arns.remove(suffix).is_none() {
            return Err(ApiError::invalid(format!(
                "{arn} is not a former ARN of the secret {}.",
                secret.name
            )));
        }
        SECRETS.write(control, secret.record()?).map(|()| secret.former_arns())
    })
    .await
}
