//! Explanations as plain text. All text is escaped here, since a reply may come from any server.

use std::fmt::{self, Display, Formatter};

use stowline_query::{Contradiction, escape, excerpt};

use crate::explanation::{Check, Explanation, FunnelStep, RuleKind, Verdict};
use crate::wording::{counted, listed};

const MAX_PLACEMENTS_SHOWN: usize = 10;
/// A longer entry overflows its column, instead of widening the whole table.
const MAX_COLUMN_WIDTH: usize = 48;

fn instances(count: u32) -> String {
    counted(count, "instance", "instances")
}

fn width<'a>(entries: impl Iterator<Item = &'a String>) -> usize {
    entries.map(|entry| escape(entry).chars().count()).filter(|&w| w <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
}

/// Describes a failed check, and names its rule where the detail alone would be unclear.
fn describe_failed_check(check: &Check) -> String {
    match check.kind {
        RuleKind::MemberOf | RuleKind::RuntimePlatform | RuleKind::DistinctInstance => {
            escape(&format!("{} (fails {})", check.detail, check.rule))
        }
        _ => escape(&check.detail),
    }
}

/// Writes the text of `failures[].detail`.
pub(crate) fn one_line(
    host_name: &str,
    lacks: &[Check],
    funnel: &[FunnelStep],
    contradiction: Option<&Contradiction>,
) -> String {
    let mut line =
        format!("{}: {}.", excerpt(host_name), listed(lacks.iter().map(describe_failed_check), "; "));
    let total: u32 = funnel.iter().map(|step| step.removed).sum();
    if total > 1 {
        let steps = funnel.iter().filter(|step| step.removed > 0);
        let steps = listed(steps.map(|step| format!("{} by {}", step.removed, step.rule)), "; ");
        line += &format!(" All {total} instances ruled out: {steps}.");
    }
    if let Some(contradiction) = contradiction {
        line += &format!(" No instance can ever match: {contradiction}.");
    }
    line
}

fn write_contradiction(f: &mut Formatter<'_>, contradiction: Option<&str>) -> fmt::Result {
    contradiction.map_or(Ok(()), |text| write!(f, "\nNo instance can ever match: {}.\n", escape(text)))
}

/// The text ends with a newline.
impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", escape(note)))?;
        write_contradiction(f, self.contradiction.as_deref())?;
        if self.instances == 0 {
            return Ok(());
        }
        self.write_placements(f)?;
        self.write_funnel(f)?;
        if self.fits() {
            return Ok(());
        }
        self.write_nearest(f)?;
        self.write_relaxations(f)
    }
}

impl Explanation {
    /// States the outcome in a sentence or two.
    pub fn headline(&self) -> String {
        let room = match self.room {
            Some(room) => format!("The cluster has room for {}.", counted(room, "copy", "copies")),
            None => "Nothing limits the number of copies.".to_owned(),
        };
        let grows = "in PROVISIONING while a node group grows";
        match (self.placed, self.requested) {
            (_, 1) if self.waiting > 0 => format!("The task would wait {grows}."),
            (placed, requested) if self.waiting > 0 => {
                format!(
                    "{placed} of {requested} copies can be placed now, and {} would wait {grows}.",
                    self.waiting
                )
            }
            _ if self.instances == 0 => {
                "The task cannot be placed: the cluster has no container instances.".to_owned()
            }
            (_, 0) => room,
            (0, _) => "The task cannot be placed.".to_owned(),
            (1, 1) => format!("The task can be placed. {room}"),
            (placed, requested) if placed == requested => {
                format!("All {placed} copies can be placed. {room}")
            }
            (placed, requested) => format!("Only {placed} of {requested} copies can be placed."),
        }
    }

    fn write_placements(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.placements.split_at(self.placements.len().min(MAX_PLACEMENTS_SHOWN));
        if !shown.is_empty() {
            writeln!(f, "\nWhere")?;
        }
        let width = width(shown.iter().map(|share| &share.host_name));
        for share in shown {
            let copies = counted(share.copies, "copy", "copies");
            writeln!(f, "  {:width$}  {}  {copies}", excerpt(&share.host_name), share.instance)?;
        }
        if !rest.is_empty() {
            let copies: u64 = rest.iter().map(|share| u64::from(share.copies)).sum();
            let others = counted(rest.len() as u64, "other instance", "other instances");
            writeln!(f, "  and {} on {others}", counted(copies, "copy", "copies"))?;
        }
        Ok(())
    }

    fn write_funnel(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let later_copy = if self.fits() || self.placed == 0 {
            String::new()
        } else {
            format!(" for copy {}", u64::from(self.placed) + 1)
        };
        writeln!(f, "\nFunnel{later_copy}\n  removed    left  rule")?;
        writeln!(f, "  {:7} {:7}  in the cluster", "", self.instances)?;
        // A definition requires many capabilities that every agent has.
        for step in
            self.funnel.iter().filter(|step| step.kind != RuleKind::RequiredAttribute || step.failing > 0)
        {
            writeln!(f, "  {:7} {:7}  {}", step.removed, step.remaining, escape(&step.rule))?;
        }
        Ok(())
    }

    fn write_nearest(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nNearest instances")?;
        for miss in &self.nearest {
            write!(f, "  {}  {}", excerpt(&miss.host_name), miss.instance)?;
            if miss.alike > 0 {
                write!(f, "  (and {} more failing the same rules)", miss.alike)?;
            }
            writeln!(f)?;
            miss.lacks.iter().try_for_each(|check| writeln!(f, "    {}", describe_failed_check(check)))?;
        }
        Ok(())
    }

    fn write_relaxations(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.relaxations.is_empty() {
            return writeln!(f, "\nNo single change would help.");
        }
        writeln!(
            f,
            "\nAny one of these would place {}",
            if self.placed == 0 { "it" } else { "another copy" }
        )?;
        let mut relaxations = self.relaxations.iter();
        relaxations.try_for_each(|r| writeln!(f, "  {} ({})", escape(&r.change), instances(r.instances)))
    }
}

/// The text ends with a newline.
impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}) ", excerpt(&self.host_name), self.instance)?;
        match self.checks.iter().find_map(|check| check.reason.as_deref()) {
            Some(reason) => writeln!(f, "cannot take the task: {}", escape(reason))?,
            None => writeln!(f, "can take the task.")?,
        }
        write_contradiction(f, self.contradiction.as_deref())?;
        writeln!(f)?;
        let explained = |check: &Check| {
            !check.passed
                || !matches!(check.kind, RuleKind::Active | RuleKind::Connected | RuleKind::RequiredAttribute)
        };
        let width = width(self.checks.iter().filter(|check| explained(check)).map(|check| &check.rule));
        for check in &self.checks {
            let (mark, rule) = (if check.passed { "ok" } else { "FAIL" }, escape(&check.rule));
            let detail = escape(&check.detail);
            if !explained(check) {
                writeln!(f, "  {mark:4}  {rule}")?;
            } else if rule.chars().count() > width {
                writeln!(f, "  {mark:4}  {rule}\n  {:4}  {:width$}  {detail}", "", "")?;
            } else {
                writeln!(f, "  {mark:4}  {rule:width$}  {detail}")?;
            }
        }
        Ok(())
    }
}
