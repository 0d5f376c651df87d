use anyhow::{Result, ensure};

use crate::client::{Client, Connection};
use crate::terminal;

/// Print the variables that point the AWS CLI, SDKs and Terraform at a server.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eval \"$(stowline env)\"\n  stowline env --profile lab >> ~/.aws/config"
)]
pub(crate) struct Args {
    /// The syntax to print.
    #[arg(long, value_enum, default_value = "sh", ignore_case = true)]
    shell: Shell,
    /// Print an AWS config profile instead, which redirects ECS alone.
    #[arg(long, value_name = "NAME", conflicts_with = "shell", value_parser = profile_name)]
    profile: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    #[value(aliases = ["bash", "zsh"])]
    Sh,
    Fish,
    #[value(alias = "pwsh")]
    Powershell,
    Cmd,
}

/// Text that means the same in every shell and in an INI file, with no quoting.
fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/+=@".contains(c))
}

fn profile_name(name: &str) -> Result<String, &'static str> {
    is_plain(name).then(|| name.to_owned()).ok_or("use letters, digits, hyphens, underscores and full stops")
}

impl Shell {
    fn assignment(self, name: &str, value: &str) -> String {
        // Only the brackets of an IPv6 address get this far and need quotes.
        let quote = if is_plain(value) { "" } else { "'" };
        match self {
            Self::Sh => format!("export {name}={quote}{value}{quote}"),
            Self::Fish => format!("set -gx {name} {quote}{value}{quote};"),
            Self::Powershell => format!("$env:{name} = '{value}'"),
            Self::Cmd => format!("set \"{name}={value}\""),
        }
    }
}

fn profile(name: &str, client: &Client) -> String {
    let (key, section) = (&client.key, if name == "default" { "" } else { "profile " });
    // The blank line keeps it apart from a last line that has no line ending.
    [
        format!("\n[{section}{name}]"),
        format!("region = {}", client.region),
        format!("aws_access_key_id = {}", key.access_key_id),
        format!("aws_secret_access_key = {}", key.secret_access_key),
        format!("services = {name}-stowline\n"),
        format!("[services {name}-stowline]"),
        format!("ecs =\n  endpoint_url = {}", client.url()),
    ]
    .join("\n")
}

pub(crate) async fn execute(args: Args) -> Result<()> {
    let client = args.connection.connect().await?;
    let url = client.url();
    let variables = [
        ("STOWLINE_ENDPOINT", url.as_str()),
        ("AWS_ENDPOINT_URL", &url),
        ("AWS_ACCESS_KEY_ID", &client.key.access_key_id),
        ("AWS_SECRET_ACCESS_KEY", &client.key.secret_access_key),
        ("AWS_DEFAULT_REGION", &client.region),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    for (name, value) in variables {
        ensure!(
            is_plain(&value.replace(['[', ']'], "")),
            "{name} would hold characters that a shell acts on"
        );
    }
    let text = match &args.profile {
        Some(name) => profile(name, &client),
        None => variables.map(|(name, value)| args.shell.assignment(name, value)).join("\n"),
    };
    Ok(terminal::print(text)?)
}
