//! JSDL documents, one element to a line.

use std::fmt;

use quick_xml::escape::escape;

use crate::releases::{host_os, other_os};

#[derive(Clone, Default)]
pub struct Jsdl {
    application: String,
    posix: String,
    resources: String,
    description: String,
    definition: String,
}

impl Jsdl {
    pub fn command(executable: &str, arguments: &[&str]) -> Self {
        let job = Self::default().posix(&element("posix:Executable", executable));
        arguments.iter().fold(job, |job, word| job.posix(&element("posix:Argument", word)))
    }

    pub fn sh(script: &str) -> Self {
        Self::command("/bin/sh", &["-ec", script.trim()])
    }

    /// `label` is `name` or `name/version`.
    pub fn app(mut self, label: &str) -> Self {
        let parts = ["ApplicationName", "ApplicationVersion"].into_iter().zip(label.split('/'));
        self.application.extend(parts.map(|(name, text)| element(name, text) + "\n"));
        self
    }

    pub fn os(self, os: &str) -> Self {
        let version = element("OperatingSystemVersion", os);
        self.resource(&format!("<OperatingSystem>{version}</OperatingSystem>"))
    }

    /// Asks for VMs of this system, even where a host qualifies.
    pub fn in_vm(self, os: &str) -> Self {
        self.os(os).kind("virtual")
    }

    /// Asks for the system that no host runs.
    pub fn in_direct_vm(self) -> Self {
        self.os(other_os())
    }

    pub fn in_registered_vm(self) -> Self {
        self.in_vm(host_os())
    }

    pub fn kind(self, kind: &str) -> Self {
        self.resource(&element("topcluster:NodeKind", kind))
    }

    pub fn host(self, host: &str) -> Self {
        self.resource(&format!("<CandidateHosts>{}</CandidateHosts>", element("HostName", host)))
    }

    pub fn nodes(self, count: u64) -> Self {
        self.exact("TotalResourceCount", count)
    }

    /// Asks for this much on each node.
    pub fn cores(self, count: u64) -> Self {
        self.exact("IndividualCPUCount", count)
    }

    /// Asks for this much on each node.
    pub fn memory_mib(self, mib: u64) -> Self {
        self.exact("IndividualPhysicalMemory", mib << 20)
    }

    pub fn exact(self, resource: &str, value: u64) -> Self {
        self.resource(&format!("<{resource}><Exact>{value}</Exact></{resource}>"))
    }

    /// Adds XML to `POSIXApplication`.
    pub fn posix(mut self, xml: &str) -> Self {
        self.posix += &format!("{xml}\n");
        self
    }

    /// Adds XML to `Resources`.
    pub fn resource(mut self, xml: &str) -> Self {
        self.resources += &format!("{xml}\n");
        self
    }

    /// Adds XML to `JobDescription`.
    pub fn description(mut self, xml: &str) -> Self {
        self.description += &format!("{xml}\n");
        self
    }

    /// Adds XML after `JobDescription`.
    pub fn definition(mut self, xml: &str) -> Self {
        self.definition += &format!("{xml}\n");
        self
    }

    /// Makes an array whose members have 1 to `count` in the variable `N`.
    pub fn swept(self, count: u64) -> Self {
        self.posix(r#"<posix:Environment name="N">0</posix:Environment>"#)
            .sweep("//Environment[@name='N']", count)
    }

    /// Sweeps what an XPath selects from 1 to `count`.
    pub fn sweep(self, path: &str, count: u64) -> Self {
        self.definition(&format!(
            r#"<Sweep xmlns="http://schemas.ogf.org/jsdl/2009/03/sweep"><Assignment>
<DocumentNode><Match>{path}</Match></DocumentNode><LoopInteger start="1" end="{count}"/>
</Assignment></Sweep>"#
        ))
    }

    /// The number of the first line that has `text`.
    pub fn line_of(&self, text: &str) -> usize {
        self.to_string().lines().position(|line| line.contains(text)).unwrap() + 1
    }
}

fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

impl fmt::Display for Jsdl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { application, posix, resources, description, definition } = self;
        write!(
            f,
            r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"
  xmlns:posix="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"
  xmlns:topcluster="urn:topcluster:jsdl:1">
<JobDescription>
<Application>
{application}<posix:POSIXApplication>
{posix}</posix:POSIXApplication>
</Application>
<Resources>
{resources}</Resources>
{description}</JobDescription>
{definition}</JobDefinition>
"#
        )
    }
}
