//! `topcluster masters` and `topcluster reload`.

use topcluster_api::{Masters, Reloaded, Standby};

use crate::client::{Body, Client};
use crate::error::Result;
use crate::output::{Format, listed, printable};

pub(crate) async fn show(client: &Client, format: Format) -> Result<()> {
    let masters: Masters = client.get("/masters").await?;
    Ok(format.print(&masters, |Masters { active, term, standby }| {
        let standby = match (term, standby) {
            (None, _) => "none is configured".into(),
            (_, None) => "none is running".into(),
            (_, Some(Standby { name, problem: None })) => name.clone(),
            (_, Some(Standby { name, problem: Some(problem) })) => format!("{name}, but {problem}"),
        };
        format!("Active:  {active}\nStandby: {}", printable(&standby))
    })?)
}

pub(crate) async fn reload(client: &Client, format: Format) -> Result<()> {
    let reloaded: Reloaded = client.post("/reload", Body::none()).await?;
    Ok(format.print(&reloaded, |Reloaded { machine, file, changed }| match changed.is_empty() {
        true => format!("Nothing has changed in {file} on {machine}"),
        false => format!("Reloaded {file} on {machine}: {}", listed(changed)),
    })?)
}
