//! Several unrelated applications for one job, under a template that only requires them.

use topcluster_addl::{Bundle, Template};
use topcluster_jsdl::Application;

use super::repository::{RepositoryError, Resolved};
use crate::state::State;

const NAME: &str = "service-applications";

impl State {
    pub(crate) fn resolve_together(
        &mut self,
        wanted: &[Application],
    ) -> Result<Resolved, RepositoryError> {
        if let [only] = wanted {
            return self.resolve_application(&only.name, only.version.as_deref());
        }
        let mut catalog = self.repository.catalog.clone();
        let unresolved = |error| RepositoryError::Catalog { error, preinstalled: String::new() };
        // In the catalog's own words, so that no user's text gets into a template.
        let mut required = Vec::new();
        for Application { name, version } in wanted {
            let stack = catalog.stack(name, version.as_deref()).map_err(unresolved)?;
            required.extend(stack.members().last().map(|top| match version {
                Some(_) => format!("{} = {}", top.template.name(), top.template.version()),
                None => top.template.name().into(),
            }));
        }
        let text = format!(
            r#"<top name="{NAME}" version="1" require="{}"><action name="deploy"><run>true</run></action></top>"#,
            required.join(", ")
        );
        let bundle = Bundle::of_text(NAME, &text)?;
        catalog.insert(Template::resolve(&bundle)?);
        let stack = catalog.stack(NAME, Some("1")).map_err(unresolved)?;
        let hash = self.store_bundle(&bundle)?;
        Ok(self.pin(&stack, Some(hash)))
    }
}
