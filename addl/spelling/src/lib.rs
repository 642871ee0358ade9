//! Suggests the name that a user meant to type.

/// The known name that is closest to `typed`, among those that differ from it in at most a third
/// of its letters or that contain it. Case, and `-` in place of `_`, do not count as differences.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes quadratic time, so only the start of a long name is compared.
    let fold =
        |name: &str| String::from_iter(name.chars().take(100)).to_lowercase().replace('-', "_");
    let typed = fold(typed);
    let length = typed.chars().count();
    let near = known.into_iter().filter_map(|name| {
        let folded = fold(name);
        let distance = strsim::osa_distance(&typed, &folded);
        let is_part = length >= 3 && folded.contains(&typed);
        (distance <= length.div_ceil(3) || is_part).then_some((distance, name))
    });
    near.min().map(|(_, name)| name)
}

#[test]
fn a_typo_or_a_part_of_a_name_is_recognised_and_another_word_is_not() {
    let suggest = |typed| nearest(typed, ["run", "max_vms", "memory_mib", "policy"]);
    let found = ["rnu", "MAX-VMS", "memory", "colour", "ｍｅｍｏｒｙ"].map(suggest);
    assert_eq!(found, [Some("run"), Some("max_vms"), Some("memory_mib"), None, None]);
}
