//! Searching names without regard to case.

/// The same text for all that differ only in case. A part of a text gives a part of the result.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // By way of capitals, since a small letter may have two forms, such as the Greek sigma.
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::fold_case;

    #[test]
    fn a_part_is_found_in_any_case() {
        for (name, part) in [
            ("Protein-Fold_run42", "protein-FOLD"),
            ("Écoulement", "éCOU"),
            ("ΟΔΟΣΤΡΩΜΑ", "οδος"),
            ("Straße", "STRASSE"),
        ] {
            assert!(fold_case(name).contains(&fold_case(part)), "{name}");
        }
    }
}
