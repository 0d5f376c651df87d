//! Gathers what is wrong with a file, so that one reading reports all of it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use stowline_definition::file::Problem;

#[derive(Default)]
pub(super) struct Problems(pub(super) Vec<Problem>);

impl Problems {
    pub(super) fn add(&mut self, path: &str, message: impl Display) {
        self.0.push(Problem { path: path.to_owned(), message: message.to_string(), excerpt: None });
    }

    pub(super) fn check<T>(&mut self, path: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|error| self.add(path, error)).ok()
    }

    pub(super) fn required<T>(&mut self, path: &str, value: Option<T>, meaning: &str) -> Option<T> {
        self.check(path, value.ok_or_else(|| format!("{path} is missing: {meaning}")))
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&mut self, path: &str, text: Option<&str>) -> Option<T> {
        self.check(path, text?.trim().parse())
    }

    pub(super) fn count(
        &mut self,
        path: &str,
        value: Option<i32>,
        range: RangeInclusive<u32>,
    ) -> Option<u32> {
        let count = u32::try_from(value?).ok().filter(|count| range.contains(count));
        self.check(
            path,
            count.ok_or_else(|| format!("{path} must be from {} to {}", range.start(), range.end())),
        )
    }

    pub(super) fn seconds(
        &mut self,
        path: &str,
        text: Option<&str>,
        range: RangeInclusive<u32>,
    ) -> Option<u32> {
        let duration = humantime::parse_duration(text?).ok();
        let seconds = duration
            .and_then(|duration| u32::try_from(duration.as_secs()).ok())
            .filter(|seconds| range.contains(seconds));
        let [least, most] = [range.start(), range.end()]
            .map(|&seconds| humantime::format_duration(Duration::from_secs(seconds.into())));
        self.check(
            path,
            seconds.ok_or_else(|| format!("{path} must be a time with its unit, from {least} to {most}")),
        )
    }
}
