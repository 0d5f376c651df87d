//! Servers of store format 2 gave an ARN with an unknown suffix the secret of its name, if the suffix looked
//! random. The ARNs that stored definitions and tasks relied on in that way are recorded, once, as former ones.

use std::collections::BTreeSet;
use std::ops::Bound::Unbounded;

use stowline_control::Control;
use stowline_definition::secret::split_suffix;
use stowline_gateway::input::from_document;
use stowline_gateway::{ApiError, output};
use stowline_model::record::TaskFilter;
use stowline_model::spec::ContainerSpec;
use stowline_wire::ecs;

use super::Secret;
use super::former::split_arn;
use crate::rack::{Changes, SECRETS};
use crate::source::{self, Source};

/// The shelf's entry that says that this has been done.
const DONE: &str = "former-arns-recorded";

/// That format's rule, which must not change: the suffix does not read as a word or a number.
fn looked_random(suffix: &str) -> bool {
    let letters = suffix.trim_end_matches(|it: char| it.is_ascii_digit());
    let after_capital = letters.strip_prefix(|it: char| it.is_ascii_uppercase()).unwrap_or(letters);
    !letters.chars().all(|it| it.is_ascii_uppercase())
        && !after_capital.chars().all(|it| it.is_ascii_lowercase())
}

/// The ARNs of the secrets that the container names. An application could fetch one from another account by itself.
fn arns<'a>(container: &'a ContainerSpec, account: &'a str) -> impl Iterator<Item = String> + 'a {
    let options = container.log.iter().flat_map(|log| log.secret_options.values());
    let sources = container.secrets.values().chain(options).chain(&container.repository_credentials);
    let is_foreign =
        move |it: &&String| source::arn(it, "secretsmanager").is_some_and(|(of, _)| of != account);
    let arn = |ending: &str| format!("arn:aws:secretsmanager:::secret:{ending}");
    let named = sources.chain(container.environment.values().filter(is_foreign)).filter_map(move |text| {
        let ending = match Source::parse(text).ok()? {
            Source::Secret(selection) => selection.name,
            Source::Reference(name) => name,
            Source::Parameter(_) => return None,
        };
        Some(split_arn(text.trim()).map_or_else(|| arn(ending), |(arn, _)| arn.to_owned()))
    });
    named.chain(
        container.repository_credentials.iter().filter(|it| !it.starts_with("arn:")).map(move |it| arn(it)),
    )
}

/// A service's definitions are kept for as long as it uses them.
fn arns_in_use(control: &Control, account: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut note =
        |containers: &[ContainerSpec]| found.extend(containers.iter().flat_map(|it| arns(it, account)));
    for revision in control.family_names((Unbounded, Unbounded)).flat_map(|family| control.revisions(family))
    {
        let Ok(definition) = from_document::<ecs::TaskDefinition>(&revision.definition) else { continue };
        let definition = ecs::TaskDefinition { revision: output::int(revision.number), ..definition };
        if let Ok(plan) = stowline_definition::plan(&definition, None, &[], &[]) {
            note(&plan.spec.containers);
        }
    }
    for cluster in control.cluster_names(None) {
        let filter = TaskFilter { cluster: cluster.to_owned(), ..TaskFilter::default() };
        let tasks =
            control.wanted_tasks(&filter, None, usize::MAX).into_iter().filter_map(|id| control.task(id));
        tasks.for_each(|task| note(&task.launch.spec.containers));
    }
    found
}

/// `account` is this server's.
pub(crate) fn record_former_arns(control: &mut Control, account: &str) -> Result<(), ApiError> {
    if SECRETS.get::<bool>(control, DONE)?.is_some() {
        return Ok(());
    }
    for arn in arns_in_use(control, account) {
        let Some((_, ending)) = split_arn(&arn) else { continue };
        let Some((name, suffix)) = split_suffix(ending).filter(|(_, it)| looked_random(it)) else { continue };
        if Secret::by_ending(control, ending, true)?.is_none()
            && let Some(mut secret) = Secret::named(control, name)?
        {
            tracing::warn!(
                "{arn} has been given the secret {name}, and is now recorded as its former ARN; if it means another \
                 secret, run `stowline secret former-arn {name} {arn} --remove`"
            );
            secret.former_arns.insert(suffix.to_owned(), arn.clone());
            SECRETS.write_regardless(control, secret.record()?)?;
        }
    }
    let mut changes = Changes::default();
    changes.put(DONE.to_owned(), &true)?;
    SECRETS.write_regardless(control, changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_was_not_taken_for_a_suffix() {
        assert!(["AbCdEf", "06XQOH", "AbC123", "a1b2c3", "mASTER", "testEU"].into_iter().all(looked_random));
        assert!(
            !["master", "Master", "MASTER", "prod01", "Stage2", "PROD01", "202601"]
                .into_iter()
                .any(looked_random)
        );
    }
}
