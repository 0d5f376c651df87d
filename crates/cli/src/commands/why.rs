use anstyle::{AnsiColor, Style};
use anyhow::Result;
use stowline_wire::stowline::diagnosis::{Condition, Diagnose, Diagnosis};

use crate::options::InCluster;
use crate::resolve::{self, Kind};
use crate::terminal::{self, text};

const BOLD: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();

/// Say what holds a task, service or node back, or what ended it.
///
/// Follows the causes to their root, with health check output and the last log lines.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline why web\n  stowline why 3f9c01ab --json")]
pub(crate) struct Args {
    /// A service's name, a node's host name, or an id or the start of one. A task may have stopped.
    #[arg(value_name = "TASK|SERVICE|NODE")]
    name: String,
    #[command(flatten)]
    scope: InCluster,
}

fn quote<'a>(title: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let lines: String = lines.map(|line| format!("      {FAINT}|{FAINT:#} {}\n", text(line))).collect();
    if lines.is_empty() { lines } else { format!("    {FAINT}{title}{FAINT:#}\n{lines}") }
}

pub(super) fn render(diagnosis: &Diagnosis) -> String {
    let (label, colour) = match diagnosis.condition {
        _ if diagnosis.degraded => ("Degraded", AnsiColor::Yellow),
        Condition::Fine => ("Fine", AnsiColor::Green),
        Condition::Waiting => ("Waiting", AnsiColor::Cyan),
        Condition::Blocked => ("Blocked", AnsiColor::Yellow),
        Condition::Failed => ("Failed", AnsiColor::Red),
    };
    let style = colour.on_default().bold();
    let headline = format!("{style}{label}:{style:#} {BOLD}{}{BOLD:#}\n", text(&diagnosis.headline));
    let lines_above =
        std::iter::once(&diagnosis.headline).chain(diagnosis.findings.iter().map(|finding| &finding.text));
    let findings = diagnosis.findings.iter().zip(lines_above).enumerate().map(|(index, (finding, above))| {
        let quotes =
            quote("Its health check said:", finding.health_output.iter().flat_map(|output| output.lines()))
                + &quote("Its last output:", finding.log_lines.iter().map(String::as_str));
        let message = format!("Container {}", finding.text);
        // Quotes need an item to stand under, which the headline is not.
        let is_repeat = (index > 0 && above.ends_with(&message))
            || (quotes.is_empty() && diagnosis.headline.ends_with(&message));
        if is_repeat { quotes } else { format!("  - {}\n{quotes}", text(&finding.text)) }
    });
    let placement = diagnosis.placement.iter().map(ToString::to_string);
    let advice = diagnosis.advice.iter().map(|line| format!("{BOLD}help:{BOLD:#} {}\n", text(line)));
    let parts: [String; 4] = [headline, findings.collect(), placement.collect(), advice.collect()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

pub(crate) async fn execute(Args { name, scope }: Args) -> Result<()> {
    let cluster = scope.open().await?;
    let (kind, name) =
        resolve::one_or_node(&cluster.client, &cluster.name, &name, &[Kind::Service, Kind::Task]).await?;
    let [task, service, container_instance] =
        [Kind::Task, Kind::Service, Kind::Node].map(|other| (other == kind).then(|| name.clone()));
    let request = Diagnose { cluster: cluster.member(), task, service, container_instance };
    let diagnosis = cluster.client.call(&request).await?;
    if scope.json {
        return scope.print(&diagnosis, "");
    }
    Ok(terminal::print_styled(&render(&diagnosis))?)
}
