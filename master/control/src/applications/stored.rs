//! Reading stored templates back at a start, each only once however many arrays have it.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use topcluster_addl::Template;
use tracing::error;

use super::{Offer, StoredOffer};

pub(crate) struct StoredTemplates {
    bundles: HashMap<String, Vec<u8>>,
    templates: HashMap<String, Option<Template>>,
    offers: HashMap<StoredOffer, Arc<Offer>>,
}

impl StoredTemplates {
    pub(crate) fn new(bundles: HashMap<String, Vec<u8>>) -> Self {
        Self { bundles, templates: HashMap::new(), offers: HashMap::new() }
    }

    /// A template that cannot be read is left out.
    pub(crate) fn offer(&mut self, offer: &mut Offer, hash: String) {
        let template = self.templates.entry(hash.clone()).or_insert_with(|| {
            let read = read(self.bundles.get(&hash).map_or(&[], Vec::as_slice));
            read.inspect_err(|cause| error!("the stored template {hash} is not offered: {cause}"))
                .ok()
        });
        if let Some(template) = template {
            offer.insert(template.clone(), hash);
        }
    }

    pub(crate) fn restore(&mut self, stored: StoredOffer) -> Arc<Offer> {
        if let Some(offer) = self.offers.get(&stored) {
            return offer.clone();
        }
        let mut offer = Offer { preinstalled: stored.preinstalled.clone(), ..Offer::default() };
        offer.catalog.preferences = stored.preferences.clone();
        stored.hashes.iter().for_each(|hash| self.offer(&mut offer, hash.clone()));
        self.offers.entry(stored).or_insert(Arc::new(offer)).clone()
    }
}

fn read(bundle: &[u8]) -> Result<Template, Box<dyn Error>> {
    Ok(Template::resolve(&serde_json::from_slice(bundle)?)?)
}
