//! Runs a command in a task's container, joined to this process's terminal or pipes.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use stowline_model::stream::{
    EXEC_CHUNK_BYTES, EXEC_PATH, EXEC_STDERR, EXEC_WINDOW, ExecControl, ExecEvent, Terminal, TerminalSize,
};
use stowline_wire::stowline::exec::StartExec;
use stowline_wire::stowline::logs::FindTasks;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::client::{Client, Connection};
use crate::system::{Interrupts, variable};
use crate::terminal;

/// The command's own exit codes are passed on, so these three are the ones that `run` and shells use.
const NEVER_RAN: u8 = 125;
const INTERRUPTED: u8 = 130;
const READER_GONE: u8 = 141;
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// The terminal's size is polled, since that works on every system, unlike the signal.
const SIZE_CHECK: Duration = Duration::from_millis(200);

/// Run a command in a container of a task that has enableExecuteCommand.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stowline exec 3f9a -- sh\n  stowline exec web --container db -- pg_dump shop > shop.sql"
)]
pub(crate) struct Args {
    /// A task's ARN, its id or the start of that. A service's name means its oldest running task.
    task: String,
    /// The container, if the task has several.
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Use plain pipes even at a terminal.
    #[arg(long)]
    no_terminal: bool,
    /// The task's cluster.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    #[command(flatten)]
    connection: Connection,
    /// The program and its arguments. No shell reads them.
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    let code = run(args).await.unwrap_or_else(|error| {
        terminal::error(&error);
        NEVER_RAN
    });
    Ok(code.into())
}

fn size() -> TerminalSize {
    let (columns, rows) = crossterm::terminal::size().ok().filter(|size| size.0 > 0).unwrap_or((80, 24));
    TerminalSize { columns, rows }
}

/// While this guard lives, keys go to the command, Ctrl-C among them.
struct RawMode;

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = disable_raw_mode();
    }
}

async fn choose_task(client: &Client, cluster: Option<String>, name: String) -> Result<String> {
    let found = client.call(&FindTasks { cluster, name: name.clone(), after: None }).await?;
    let running = found.tasks.iter().find(|task| !found.is_service || task.running);
    Ok(running.with_context(|| format!("service {name} has no running task"))?.id.to_string())
}

async fn run(args: Args) -> Result<u8> {
    let client = args.connection.connect().await?;
    // A terminal rewrites line endings, which would spoil output that goes to a file.
    let interactive = !args.no_terminal && io::stdin().is_terminal() && io::stdout().is_terminal();
    let kind = variable("TERM").unwrap_or_else(|| "xterm".to_owned());
    let terminal = interactive.then(|| Terminal { size: size(), kind });
    let first_size = terminal.as_ref().map(|terminal| terminal.size);
    let cluster = Some(args.cluster);
    let task = choose_task(&client, cluster.clone(), args.task).await?;
    let request = StartExec { cluster, task, container: args.container, command: args.command, terminal };
    let url = format!(
        "ws://{}{EXEC_PATH}/{}",
        client.dialer.url().authority(),
        client.call(&request).await?.ticket
    );
    let start = async {
        let (mut socket, _) = tokio_tungstenite::client_async(url, client.dialer.dial().await?).await?;
        let mut texts = socket.by_ref().try_filter(|message| std::future::ready(message.is_text()));
        let first = texts.next().await.context("the server hung up")??;
        match serde_json::from_slice(&first.into_data())? {
            ExecEvent::Failed { reason } => bail!("cannot run the command: {reason}"),
            event => ensure!(event == ExecEvent::Started, "the node did not start the command"),
        }
        Ok(socket)
    };
    let socket =
        tokio::time::timeout(START_TIMEOUT, start).await.context("the command did not start in time")??;

    let mut interrupts = Interrupts::catch_with_hang_up()?;
    let _raw = interactive.then(|| enable_raw_mode().map(|()| RawMode)).transpose()?;
    let ((sink, stream), window) = (socket.split(), Semaphore::new(EXEC_WINDOW));
    tokio::select! {
        code = receive(stream, &window) => code,
        // If sending fails, what was received says why.
        Some(()) = async { send(sink, &window, first_size).await.ok() } => Ok(NEVER_RAN),
        () = interrupts.next() => Ok(INTERRUPTED),
    }
}

/// Reads standard input on a thread. The channel closes at the end of the input.
fn read_input() -> mpsc::Receiver<Vec<u8>> {
    let (chunks, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; EXEC_CHUNK_BYTES];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(count @ 1..) if chunks.blocking_send(buffer[..count].to_vec()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    });
    receiver
}

/// Sends input and size changes until the connection fails. `known_size` is `None` without a terminal.
async fn send(
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    window: &Semaphore,
    mut known_size: Option<TerminalSize>,
) -> Result<()> {
    let (mut input, mut has_ended) = (read_input(), false);
    let mut size_checks = tokio::time::interval(SIZE_CHECK);
    loop {
        let control = tokio::select! {
            (place, chunk) = async { (window.acquire().await, input.recv().await) }, if !has_ended => {
                if let Some(chunk) = chunk {
                    place?.forget();
                    sink.send(Message::binary(chunk)).await?;
                    continue;
                }
                has_ended = true;
                ExecControl::EndOfInput
            }
            _ = size_checks.tick() => match &mut known_size {
                Some(known) if *known != size() => {
                    *known = size();
                    ExecControl::Resize(*known)
                }
                _ => continue,
            },
        };
        sink.send(Message::text(serde_json::to_string(&control)?)).await?;
    }
}

async fn receive(
    mut stream: impl Stream<Item = Result<Message, tungstenite::Error>> + Unpin,
    window: &Semaphore,
) -> Result<u8> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    while let Some(Ok(message)) = stream.next().await {
        match message {
            Message::Binary(bytes) => {
                let Some((&mark, bytes)) = bytes.split_first() else { continue };
                let out: &mut (dyn AsyncWrite + Unpin) =
                    if mark == EXEC_STDERR { &mut stderr } else { &mut stdout };
                match out.write_all(bytes).await.and(out.flush().await) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(READER_GONE),
                    written => written.context("cannot write the output, so the command was ended")?,
                }
            }
            Message::Text(text) => match serde_json::from_str(&text)? {
                ExecEvent::Consumed => window.add_permits(1),
                // A Windows code that does not fit must not pass for a success.
                ExecEvent::Exited { code } => return Ok(code.try_into().unwrap_or(u8::MAX)),
                ExecEvent::Failed { reason } => bail!("the command was cut short: {reason}"),
                ExecEvent::Started | ExecEvent::Unknown => {}
            },
            _ => {}
        }
    }
    bail!("the connection to the task's node was lost, which ends the command")
}
