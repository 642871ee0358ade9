//! `--os` and `--app`, by the rules of the plug-in that adds them to `sbatch`.

use super::reader::{Given, Reader};
use crate::description::Application;
use crate::error::Result;
use crate::settings::check_count;
use crate::submitter::Environment;

impl Reader {
    pub(super) fn set_os(&mut self, given: Given) {
        self.settings.os = Some(given.locate(given.value.trim().to_lowercase()));
    }

    /// As with `module load`, they add up, and a name that comes again replaces the earlier one.
    /// An empty value takes away all that came before.
    pub(super) fn add_applications(&mut self, given: Given) -> Result<()> {
        let all = self.settings.applications.get_or_insert_default();
        let added = Application::listed(given.value, given.line);
        if added.is_empty() {
            all.clear();
        }
        for application in added {
            all.retain(|it| !it.value.name.eq_ignore_ascii_case(&application.value.name));
            all.push(application);
            check_count(all)?;
        }
        Ok(())
    }

    /// Unlike `SBATCH_*`, these variables yield to the script's lines.
    pub(super) fn default_software(&mut self, environment: &Environment) -> Result<()> {
        let variable = |option| Some(Given { line: 0, option, value: environment.get(option)? });
        if let Some(given) = variable("TOPCLUSTER_OS").filter(|_| self.settings.os.is_none()) {
            self.set_os(given);
        }
        let given = variable("TOPCLUSTER_APP").filter(|_| self.settings.applications.is_none());
        given.map_or(Ok(()), |given| self.add_applications(given))
    }
}
