//! `topcluster audit`.

use std::time::SystemTime;

use topcluster_api::AuditEntry;

use crate::client::{Client, query};
use crate::error::Result;
use crate::output::{Format, table};
use crate::usage::moment;

#[derive(clap::Args)]
pub(crate) struct Audit {
    /// Only what this admin did, also through sudo
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only from this day or time on, in UTC
    #[arg(long, value_name = "DATE", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only so many of the latest
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Audit {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let filter = query(&[
            ("user", self.user),
            ("since", self.since.map(|time| humantime::format_rfc3339(time).to_string())),
            ("limit", self.limit.map(|limit| limit.to_string())),
        ]);
        let entries: Vec<AuditEntry> = client.get(&format!("/audit?{filter}")).await?;
        let header = ["TIME", "ADMIN", "VIA", "RESULT", "ACTION", "REQUEST", "DETAIL"];
        Ok(format.print(&entries, |entries| table(header, entries.iter().map(row)))?)
    }
}

fn row(entry: &AuditEntry) -> [String; 7] {
    let AuditEntry { time, admin, login, via, action, summary, detail, status } = entry.clone();
    let admin = admin.unwrap_or("-".into());
    let result = match status {
        None => "unknown",
        Some(..400) => "done",
        Some(400..500) => "refused",
        Some(_) => "failed",
    };
    [
        humantime::format_rfc3339_seconds(time).to_string(),
        login.map_or(admin.clone(), |login| format!("{login} as {admin}")),
        via,
        result.into(),
        summary.unwrap_or("-".into()),
        percent_encoding::percent_decode_str(&action).decode_utf8_lossy().into(),
        detail.unwrap_or_default(),
    ]
}
