//! A trace's job as JSDL.

use topcluster_chart::Escaped;

use crate::trace::TraceJob;

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", Escaped(text))
}

/// `application` is `name` or `name/version`.
pub(crate) fn document(
    job: &TraceJob,
    os: Option<&str>,
    application: Option<&str>,
    memory_per_core_mib: u32,
) -> String {
    let name = element("JobName", &format!("replay-{}", job.id));
    let parts = application.into_iter().flat_map(|label| label.splitn(2, '/'));
    let application = ["ApplicationName", "ApplicationVersion"].into_iter().zip(parts);
    let application: String = application.map(|(name, text)| element(name, text)).collect();
    let os = os.map(|os| element("OperatingSystemVersion", os));
    let os = os.map(|os| format!("<OperatingSystem>{os}</OperatingSystem>")).unwrap_or_default();
    let (run, limit, cores) = (job.run, job.requested.unwrap_or(job.run), job.cores);
    let memory = u64::from(memory_per_core_mib) << 20;
    format!(
        r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription>
<JobIdentification>{name}</JobIdentification>
<Application>{application}
<POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
<Executable>/bin/sleep</Executable><Argument>{run:.3}</Argument>
<WallTimeLimit>{limit:.0}</WallTimeLimit>
</POSIXApplication></Application>
<Resources>{os}
<IndividualPhysicalMemory><Exact>{memory}</Exact></IndividualPhysicalMemory>
<TotalCPUCount><Exact>{cores}</Exact></TotalCPUCount>
</Resources>
</JobDescription></JobDefinition>"#
    )
}
