use anyhow::Result;
use stowline_wire::stowline::secrets::{AddFormerSecretArn, ListFormerSecretArns, RemoveFormerSecretArn};

use crate::options::Common;
use crate::terminal;

/// Keep a secret's former ARNs working. The AWS CLI manages the secrets themselves.
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  stowline secret former-arn shop/db")]
pub(crate) enum Command {
    /// Record an ARN that a secret had on AWS or before it was made again, or list those that it has.
    #[command(after_help = "Example:\n  stowline secret former-arn shop/db \\\n    \
        arn:aws:secretsmanager:eu-west-1:123456789012:secret:shop/db-AbCdEf")]
    FormerArn {
        /// The name of a secret of Secrets Manager.
        name: String,
        /// Whoever reads this ARN then gets the secret.
        arn: Option<String>,
        /// Forget the ARN instead.
        #[arg(long, requires = "arn")]
        remove: bool,
        #[command(flatten)]
        common: Common,
    },
}

pub(crate) async fn execute(Command::FormerArn { name, arn, remove, common }: Command) -> Result<()> {
    let client = common.connection.connect().await?;
    let reply = match (arn, remove) {
        (None, _) => client.call(&ListFormerSecretArns { name }).await?,
        (Some(arn), false) => client.call(&AddFormerSecretArn { name, arn }).await?,
        (Some(arn), true) => client.call(&RemoveFormerSecretArn { name, arn }).await?,
    };
    let lines = Vec::from_iter(reply.former_arns.iter().map(|arn| terminal::text(arn))).join("\n");
    common.list(&reply.former_arns, &lines, &format!("The secret {} has no former ARN.", reply.name))
}
