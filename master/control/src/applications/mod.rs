//! The applications that the site offers: templates, and what admins have installed on hosts.

mod catalog;
mod label;
mod offer;
mod preferences;
mod stored;
mod views;

pub use offer::{ApplicationError, Pinned};
pub(crate) use offer::{Applications, Offer, StoredOffer};
pub(crate) use stored::StoredTemplates;
