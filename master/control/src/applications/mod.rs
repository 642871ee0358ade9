//! The applications that the site offers: templates, and what admins have installed on hosts.

mod catalog;
mod offer;
mod stored;

pub use offer::{ApplicationError, Pinned};
pub(crate) use offer::{Applications, Offer, StoredOffer};
pub(crate) use stored::StoredTemplates;
