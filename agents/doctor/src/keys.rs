//! Mistyped keys and values in a configuration.

/// Replaces serde's list of expected keys with the nearest one, if any is near.
pub fn with_nearest_key(message: &str) -> String {
    let hinted = || {
        let (complaint, expected) = message.split_once("`, expected ")?;
        let wrong = complaint.strip_prefix("unknown ")?.split_once(" `")?.1;
        let nearest = topcluster_spelling::nearest(wrong, expected.split('`').skip(1).step_by(2))?;
        Some(format!("{complaint}`; did you mean `{nearest}`?"))
    };
    hinted().unwrap_or_else(|| message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_key_is_named_and_otherwise_all_are() {
        let about =
            |key| format!("unknown field `{key}`, expected one of `policy`, `max_vms`, `expiry`");
        for typed in ["max_vm", "MAX-VMS", "maxvms"] {
            let expected = format!("unknown field `{typed}`; did you mean `max_vms`?");
            assert_eq!(with_nearest_key(&about(typed)), expected);
        }
        assert_eq!(with_nearest_key(&about("colour")), about("colour"));
        assert_eq!(with_nearest_key("missing field `kind`"), "missing field `kind`");
    }
}
