//! The part of a file that is written in one system's terms.

use std::str::FromStr;

use stowline_bootstrap::{Change, Error, Recipe};
use stowline_definition::file::Problem;
use stowline_model::platform::OsType;

use super::problems::Problems;
use super::schema::Bootstrap;

fn commands<Commands: FromStr<Err = Error>>(
    os: OsType,
    path: String,
    text: &str,
    problems: &mut Problems,
) -> Option<Commands> {
    let (problem, excerpt) = match text.parse() {
        Ok(commands) => return Some(commands),
        Err(Error::Commands { line, problem, .. }) => {
            let excerpt =
                text.lines().nth(line.saturating_sub(1)).map(str::trim).filter(|line| !line.is_empty());
            (problem, excerpt.map(str::to_owned))
        }
        Err(other) => (other.to_string(), None),
    };
    let message = format!("in {path} of this {} group: {problem}", os.as_str());
    problems.0.push(Problem { path, message, excerpt });
    None
}

pub(super) fn read<Format, Step, Commands>(
    os: OsType,
    written: &Bootstrap,
    problems: &mut Problems,
) -> Recipe<Format, Step, Commands>
where
    Format: FromStr<Err = Error> + Default,
    Step: FromStr<Err = Error> + Ord,
    Commands: FromStr<Err = Error>,
{
    let mut all = |member: &str, texts: &[String]| {
        let each = |(index, text): (usize, &String)| {
            commands(os, format!("bootstrap.{member}[{index}]"), text, problems)
        };
        texts.iter().enumerate().filter_map(each).collect()
    };
    let mut recipe = Recipe {
        before: all("before", &written.before),
        after: all("after", &written.after),
        format: problems.parse("bootstrap.format", written.format.as_deref()).unwrap_or_default(),
        persist: written.persist,
        ..Recipe::default()
    };
    for (index, name) in written.skip.iter().enumerate() {
        let step = problems.parse(&format!("bootstrap.skip[{index}]"), Some(name));
        recipe.steps.extend(step.map(|step| (step, Change::Skip)));
    }
    for (name, text) in &written.replace {
        let path = format!("bootstrap.replace.{name}");
        let step = problems.parse(&path, Some(name));
        if let Some((step, commands)) = step.zip(commands(os, path.clone(), text, problems))
            && recipe.steps.insert(step, Change::Replace(commands)).is_some()
        {
            problems.add(&path, format!("the {name} step is both skipped and replaced"));
        }
    }
    recipe
}
