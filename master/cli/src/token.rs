//! `topcluster token`.

use topcluster_api::{IssuedToken, NewToken, Token};

use crate::client::{Body, Client, escaped};
use crate::error::Result;
use crate::output::{Format, note, table};

#[derive(clap::Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token for an account, and print its secret this once
    Create {
        user: String,
        #[arg(long, default_value = "30days")]
        lifetime: humantime::Duration,
        /// What it is for
        #[arg(long, default_value = "")]
        note: String,
    },
    /// List the tokens, without their secrets
    List,
    /// End a token now
    Revoke { id: String },
}

fn expiry(token: &Token) -> String {
    humantime::format_rfc3339_seconds(token.expires).to_string()
}

impl TokenCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::Create { user, lifetime, note: purpose } => {
                let wanted = NewToken { user, lifetime: lifetime.into(), note: purpose };
                let issued: IssuedToken = client.post("/tokens", Body::json(&wanted)?).await?;
                let Token { id, user, .. } = &issued.token;
                note(format_args!("Token {id} stands for {user} until {}", expiry(&issued.token)));
                format.print(&issued, |issued| issued.secret.clone())?;
            }
            Self::List => {
                let tokens: Vec<Token> = client.get("/tokens").await?;
                let row =
                    |it: &Token| [it.id.clone(), it.user.clone(), expiry(it), it.note.clone()];
                let header = ["ID", "USER", "EXPIRES", "NOTE"];
                format.print(&tokens, |tokens| table(header, tokens.iter().map(row)))?;
            }
            Self::Revoke { id } => {
                client.delete(&format!("/tokens/{}", escaped(&id))).await?;
                format.done(format_args!("Token {id} is revoked"))?;
            }
        }
        Ok(())
    }
}
