//! An admin's say in which revision jobs get.

use topcluster_model::Name;

use super::history::{History, ImageError};
use crate::{Control, RecordKey};

impl Control {
    /// The jobs that run on the revision that is given up carry on.
    pub(crate) fn roll_back_image(&mut self, name: Name) -> Result<(), ImageError> {
        let earlier = self.history_of(&name)?.before_update().map(|known| known.revision.id());
        let earlier = earlier.ok_or_else(|| ImageError::NoPrevious(name.clone()))?;
        if !self.site_images.is_anywhere(&earlier) {
            return Err(ImageError::OutOfReach(earlier));
        }
        self.change_image(name, |history| history.roll_back_to(&earlier));
        Ok(())
    }

    /// Its history stays, so that a host that was down does not bring it back.
    pub(crate) fn remove_image(&mut self, name: Name) -> Result<(), ImageError> {
        self.history_of(&name)?;
        self.change_image(name, History::remove);
        Ok(())
    }

    fn history_of(&self, name: &Name) -> Result<&History, ImageError> {
        let history = self.site_images.histories.get(name).filter(|it| !it.is_removed());
        history.ok_or_else(|| match self.site_images().iter().any(|it| it.name == **name) {
            true => ImageError::OnOldHosts(name.clone()),
            false => ImageError::Unknown(name.clone()),
        })
    }

    fn change_image(&mut self, name: Name, change: impl FnOnce(&mut History)) {
        change(self.site_images.histories.entry(name.clone()).or_default());
        self.changed(RecordKey::SiteImage(name));
        self.review_images();
    }
}
