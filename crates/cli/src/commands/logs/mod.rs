//! Shows what a task's containers, or a service's, have written.
//!
//! Each container has a reader. What they had when the command began is merged by time, and from then on
//! lines are shown as they come.

mod node;
mod printer;
mod reader;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use stowline_model::time::Timestamp;
use stowline_wire::stowline::logs::{FindTasks, FoundTask, FoundTasks, StoredLine};
use tokio::sync::mpsc;

use self::printer::{Origin, Printer};
use self::reader::{Item, Reader};
use crate::client::{Client, Connection, Refused};
use crate::{options, terminal};

const NEW_TASKS_INTERVAL: Duration = Duration::from_secs(1);

fn since(text: &str) -> Result<i64, &'static str> {
    let whole = if text.len() == "2026-01-31".len() { format!("{text} 00:00:00") } else { text.to_owned() };
    let ago = options::duration(text).ok().map(|ago| Timestamp::from(SystemTime::now()).before(ago));
    let time = ago.or_else(|| humantime::parse_rfc3339_weak(&whole).ok().map(Timestamp::from));
    time.map(|time| time.0)
        .ok_or("write how long ago, such as 10m, or a time in UTC, such as 2026-01-31T09:00:00Z")
}

/// Show the output of a task, or of a service's tasks.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stowline logs web --follow --tail 20\n  stowline logs 3f9a --since 10m")]
pub(crate) struct Args {
    /// A service's name, or a task's ARN, its id or the start of that.
    #[arg(value_name = "TASK|SERVICE")]
    name: String,
    /// Go on until the task stops. For a service, go on to its new tasks too.
    #[arg(short, long)]
    follow: bool,
    /// Begin this long ago, or at this time in UTC.
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<i64>,
    /// Begin with each container's last N lines.
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<u32>,
    /// Show only this container.
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Put each line's time before it.
    #[arg(short, long)]
    timestamps: bool,
    /// Pass on control characters, such as colours, instead of spelling them out.
    #[arg(long)]
    raw: bool,
    /// Print each line as a JSON object, with its time, task and container.
    #[arg(long, conflicts_with_all = ["raw", "timestamps"])]
    json: bool,
    /// The cluster of the task or service.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    #[command(flatten)]
    connection: Connection,
}

/// One container's output, and the number under which the printer knows it.
struct ContainerOutput {
    number: usize,
    items: mpsc::Receiver<Item>,
    waiting: VecDeque<StoredLine>,
}

impl ContainerOutput {
    fn into_stream(mut self) -> BoxStream<'static, (usize, Item)> {
        stream::poll_fn(move |context| self.items.poll_recv(context).map(|item| Some((self.number, item?))))
            .boxed()
    }
}

struct LogsCommand {
    args: Args,
    client: Client,
    printer: Printer,
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let client = args.connection.connect().await?;
    let request = FindTasks { cluster: Some(args.cluster.clone()), name: args.name.clone(), after: None };
    let found = client.call(&request).await?;
    let names: BTreeSet<_> = found
        .tasks
        .iter()
        .flat_map(|task| &task.containers)
        .map(|container| container.name.as_str())
        .collect();
    if let Some(name) = args.container.as_deref().filter(|_| !names.is_empty()) {
        ensure!(
            names.contains(name),
            "there is no container {name}, only {}",
            Vec::from_iter(names).join(", ")
        );
    }
    if found.tasks.is_empty() {
        terminal::warning(&format!("service {} has no tasks", args.name));
    }
    if found.omitted > 0 {
        terminal::warning(&format!("the service's {} oldest tasks are left out", found.omitted));
    }
    let labelled = found.is_service || (args.container.is_none() && names.len() > 1);
    let mut show = LogsCommand { printer: Printer::new(labelled, &args), args, client };
    match show.all(found, request).await {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe) => {}
        outcome => outcome?,
    }
    Ok(if show.printer.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl LogsCommand {
    fn open(&mut self, task: &FoundTask, in_service: bool, tail: Option<u32>) -> Vec<ContainerOutput> {
        let Args { container: only, cluster, since, follow, .. } = &self.args;
        let chosen = task
            .containers
            .iter()
            .filter(|container| only.as_ref().is_none_or(|name| *name == container.name));
        let open = |container: &stowline_wire::stowline::logs::FoundContainer| {
            let prefix = if in_service { format!("{:.8}/", task.id.to_string()) } else { String::new() };
            let (sender, items) = mpsc::channel(1);
            let reader = Reader {
                client: self.client.clone(),
                cluster: cluster.clone(),
                task: task.id.to_string(),
                container: container.clone(),
                since: *since,
                tail,
                follow: *follow && !task.stopped,
                // The output of a service's stopped tasks is optional, as their nodes may well have cleaned
                // them up.
                optional: in_service && task.stopped,
                items: sender,
            };
            tokio::spawn(reader.run());
            let origin = Origin { task: task.id.to_string(), container: container.name.clone() };
            ContainerOutput {
                number: self.printer.add(prefix + &container.name, origin),
                items,
                waiting: VecDeque::new(),
            }
        };
        chosen.map(open).collect()
    }

    async fn all(&mut self, found: FoundTasks, mut request: FindTasks) -> Result<()> {
        let tail = self.args.tail;
        let sources = found.tasks.iter().flat_map(|task| self.open(task, found.is_service, tail)).collect();
        let mut live: SelectAll<_> =
            self.merge_past(sources).await?.into_iter().map(ContainerOutput::into_stream).collect();
        let watches_service = found.is_service && self.args.follow;
        request.after = found.tasks.last().map(|task| task.id);
        let mut checks = tokio::time::interval(NEW_TASKS_INTERVAL);
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.printer.flush()?;
            tokio::select! {
                Some((number, item)) = live.next() => {
                    for line in self.printer.receive(number, item)? {
                        self.printer.line(number, &line)?;
                    }
                }
                _ = checks.tick(), if watches_service => match self.client.call(&request).await {
                    Ok(new) => for task in new.tasks {
                        live.extend(self.open(&task, true, None).into_iter().map(ContainerOutput::into_stream));
                        request.after = Some(task.id);
                    },
                    Err(error) if error.is::<Refused>() => return Err(error),
                    Err(_) => {}
                },
                else => return Ok(()),
            }
        }
    }

    /// Shows all that comes before each source's [`Item::CaughtUp`], and returns the sources.
    async fn merge_past(&mut self, mut behind: Vec<ContainerOutput>) -> Result<Vec<ContainerOutput>> {
        let mut caught_up = Vec::new();
        loop {
            while let Some(index) = behind.iter().position(|source| source.waiting.is_empty()) {
                self.printer.flush()?;
                let source = &mut behind[index];
                match source.items.recv().await {
                    Some(Item::CaughtUp) | None => caught_up.push(behind.remove(index)),
                    Some(item) => source.waiting = self.printer.receive(source.number, item)?.into(),
                }
            }
            let earliest = behind.iter_mut().min_by_key(|source| source.waiting[0].timestamp);
            let Some((number, line)) =
                earliest.and_then(|source| Some((source.number, source.waiting.pop_front()?)))
            else {
                return Ok(caught_up);
            };
            self.printer.line(number, &line)?;
        }
    }
}
