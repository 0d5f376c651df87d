//! Space-delimited patterns, such as `[ip, ..., status = 5*, bytes > 1000]`.

use super::condition::{Comparison, Condition};
use super::scanner::Scanner;

/// This limit is low because a column between two ellipses is tried at every field of every message.
const MAX_FLOATING_TESTS: usize = 16;

/// A column is the condition on one field. A bare name has no comparison.
type Column = Condition<Option<Comparison>>;

/// A pattern is held as the runs of columns that its ellipses separate. There is at least one run.
pub(crate) struct Columns(Vec<Vec<Column>>);

struct Field<'a> {
    /// The field's text has no enclosing quotes or brackets.
    text: &'a str,
    /// The rest of the message begins with this field.
    onward: &'a str,
}

fn column(scanner: &mut Scanner<'_>) -> Result<Column, String> {
    let mut own = None;
    Condition::parse(scanner, &mut |scanner| {
        let name = scanner.word(",[]=!<>()&|", "a field's name")?;
        let own = own.get_or_insert_with(|| name.to_owned());
        if own != name {
            return Err(format!("the condition on {own} cannot test {name}; put a comma between fields"));
        }
        Comparison::parse(scanner, ",]()&|")
    })
}

/// Splits a message into fields. A quote or a bracket that is never closed is an ordinary character.
fn fields(message: &str) -> Vec<Field<'_>> {
    let (mut fields, mut onward) = (Vec::new(), message.trim());
    // The last closing bracket is found first, so that a line of opening brackets is not searched once for
    // each.
    let after_last_bracket = onward.rsplit(']').next().unwrap_or_default().len();
    while !onward.is_empty() {
        let enclosed = match onward.as_bytes()[0] {
            b'[' if onward.len() > after_last_bracket => onward[1..].split_once(']'),
            b'"' => {
                let mut quotes = onward.match_indices('"').skip(1).map(|(at, _)| at);
                let backslashes = |at: usize| at - onward[..at].trim_end_matches('\\').len();
                let end = quotes.find(|&at| backslashes(at) % 2 == 0);
                end.map(|end| (&onward[1..end], &onward[end + 1..]))
            }
            _ => None,
        };
        let (text, rest) =
            enclosed.or_else(|| onward.split_once(char::is_whitespace)).unwrap_or((onward, ""));
        fields.push(Field { text, onward });
        onward = rest.trim_start();
    }
    fields
}

fn accepts(column: &Column, text: &str) -> bool {
    column.holds(&|comparison| comparison.as_ref().is_none_or(|comparison| comparison.accepts_field(text)))
}

/// Tells whether `fields` begin with what `columns` ask for.
fn fits(columns: &[Column], fields: &[Field<'_>]) -> bool {
    columns.len() <= fields.len()
        && columns.iter().zip(fields).all(|(column, field)| accepts(column, field.text))
}

impl Columns {
    /// Parses from after the opening bracket to the end of the pattern.
    pub(super) fn parse(scanner: &mut Scanner<'_>) -> Result<Self, String> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        while !scanner.take("]") {
            if scanner.take("...") {
                runs.push(std::mem::take(&mut run));
            } else {
                run.push(column(scanner)?);
            }
            if !scanner.take(",") {
                scanner.require("]").map_err(|_| scanner.expected("a comma or ]"))?;
                break;
            }
        }
        if runs.iter().skip(1).flatten().map(Column::tests).sum::<usize>() > MAX_FLOATING_TESTS {
            return Err(format!("at most {MAX_FLOATING_TESTS} names can stand between ellipses"));
        }
        runs.push(run);
        scanner.finish(Self(runs))
    }

    pub(super) fn matches(&self, message: &str) -> bool {
        let mut fields = fields(message);
        match &self.0[..] {
            [first, between @ .., last] => {
                let Some(end) = fields.len().checked_sub(last.len()) else { return false };
                let (before, after) = fields.split_at(end);
                if !fits(first, before) || !fits(last, after) {
                    return false;
                }
                // The earliest place for each run leaves the most room for those after it.
                let placed = between.iter().try_fold(&before[first.len()..], |rest, run| {
                    let at = (0..=rest.len()).find(|&at| fits(run, &rest[at..]))?;
                    Some(&rest[at + run.len()..])
                });
                placed.is_some()
            }
            runs => runs.iter().all(|only| {
                // With no ellipsis, the last column takes all that is left.
                if (1..fields.len()).contains(&only.len()) {
                    let last = &mut fields[only.len() - 1];
                    last.text = last.onward;
                }
                fits(only, &fields)
            }),
        }
    }
}
