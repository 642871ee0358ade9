//! `--os`, `--app`, `--image` and `--root`, by the rules of the plug-in that adds them to `sbatch`.

use topcluster_model::Software;

use super::reader::{Given, Reader};
use crate::description::Application;
use crate::error::Result;
use crate::settings::check_count;
use crate::submitter::Environment;

impl Reader {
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
        let settings = &mut self.settings;
        if settings.os.is_none() {
            let text = |option| variable(option).map(|it| it.locate(it.value));
            text(Software::OS_VARIABLE).into_iter().for_each(|os| settings.set_os(os));
            let image = text(Software::IMAGE_VARIABLE).filter(|it| !it.value.is_empty());
            image.map_or(Ok(()), |image| settings.set_image(image))?;
        }
        let root =
            variable(Software::ROOT_VARIABLE).map(|it| it.locate(Software::means_yes(it.value)));
        settings.own.root = settings.own.root.or(root);
        let given =
            variable(Software::APP_VARIABLE).filter(|_| self.settings.applications.is_none());
        given.map_or(Ok(()), |given| self.add_applications(given))
    }
}
