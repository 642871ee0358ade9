//! The URLs and local paths that `<fetch>` steps name.

use crate::document::Statement;
use crate::error::Error;
use crate::expand::{Piece, Scope, join};
use crate::local;
use crate::merge::Definitions;

pub(crate) struct Mirror {
    pub url: String,
    /// The document that a local path starts from, and the path.
    pub local: Option<(usize, String)>,
}

/// The words of a `url` attribute. A word belongs to the document in which it begins.
pub(crate) fn mirrors(scope: &Scope<'_>, statement: &Statement) -> Result<Vec<Mirror>, Error> {
    let at = &statement.at;
    let mut words: Vec<(usize, String)> = Vec::new();
    let mut in_word = false;
    for piece in scope.pieces(statement.get("url").unwrap_or_default(), at)? {
        let written_in = match piece {
            Piece::Written { document, .. } => Some(document),
            _ => None,
        };
        for c in join(&[piece], at)?.chars() {
            let is_gap = written_in.is_some() && c.is_whitespace();
            match words.last_mut() {
                _ if is_gap => {}
                Some((_, word)) if in_word => word.push(c),
                _ => words.push((written_in.unwrap_or(0), c.into())),
            }
            in_word = !is_gap;
        }
    }
    let mirror = |(document, url): (usize, String)| Mirror {
        local: local::path_of(&url).map(|path| (document, path)),
        url,
    };
    Ok(words.into_iter().map(mirror).collect())
}

/// Every local path that a `<fetch>` on any branch names, with the document that it starts from.
/// A step that cannot be expanded yet is passed over; instantiating it reports why.
pub(crate) fn local_paths(definitions: &Definitions) -> Vec<(usize, String)> {
    let scope = Scope::new(&definitions.properties);
    let actions = definitions.actions.values();
    let mut pending: Vec<&Statement> = actions.flat_map(|action| &action.item.body).collect();
    let mut paths = Vec::new();
    while let Some(statement) = pending.pop() {
        pending.extend(statement.then.iter().chain(&statement.otherwise));
        let mirrors = mirrors(&scope, statement).unwrap_or_default();
        paths.extend(mirrors.into_iter().filter_map(|mirror| mirror.local));
    }
    paths
}
