use std::process::Command;

use proptest::prelude::*;

use super::scanner::{Script, compose};
use crate::error::Cause;
use crate::expand::Piece;

/// `@` stands for the value.
fn compose_with(text: &str, value: &str) -> Result<Script, Cause> {
    let mut pieces = Vec::new();
    for written in text.split('@') {
        pieces.push(Piece::Written { text: written.into(), document: 0 });
        pieces.push(Piece::Foreign { property: "v".into(), text: value.into() });
    }
    pieces.pop();
    compose(&pieces)
}

/// Each script prints the second text, with the value in place of `@`.
const PLACES: &[(&str, &str)] = &[
    ("printf '<%s>' @ a@b", "<@><a@b>"),
    ("printf %s \"it's @\"", "it's @"),
    ("printf %s 'say \"$x @\"'", "say \"$x @\""),
    ("x=@; printf %s \"$x\"", "@"),
    ("printf %s \"$(printf '%s.' @)\" \"`printf '%s.' '@'`\"", "@.@."),
    ("# it's @\nprintf %s @ # \"", "@"),
    ("cat <<EOF\nit's \"@\" $((1+1))\nEOF\nprintf %s @", "it's \"@\" 2\n@"),
    ("cat <<'EOF'\n$x `y` \\@\nEOF\nprintf %s '@'", "$x `y` \\@\n@"),
    ("cat <<-A; cat <<\"B\"\n\t@\n\tA\n$@\nB", "@\n$@\n"),
    ("sh -c 'printf %s \"$1\"' name @ 2>&1", "@"),
    ("case @ in *) printf %s @;; esac", "@"),
    ("if true; then printf %s ${#}\\'@ | cat; fi", "0'@"),
];

fn assert_stays_text(value: &str) {
    for (text, expected) in PLACES {
        let Script { script, values } = compose_with(text, value).unwrap();
        for shell in ["sh", "bash"] {
            let output =
                Command::new(shell).args(["-ec", &script]).envs(values.clone()).output().unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                expected.replace('@', value),
                "{script}"
            );
        }
    }
}

#[test]
fn a_value_stays_text_in_every_quoting_context() {
    for value in ["", "a  b *", "'; echo x; '", "\"$(echo x)`echo y`\\", "x\nEOF\necho x\nA\nB"] {
        assert_stays_text(value);
    }
}

#[test]
fn places_that_would_run_a_value_are_refused() {
    for text in [
        "@",
        "true && A=1 @ x",
        "if exec env A=1 ./@; then :; fi",
        "2>&1 @",
        "$(echo @)",
        "eval echo @",
        "x=@; eval \"$x\"",
        "echo $((@ + 1))",
        "x=@; echo $((x))",
        "echo ${x:-@}",
        "/bin/sh -ec 'echo @'",
        "mpiexec -n 2 bash -c \"echo @\"",
        "python3.11 -c 'print(\"@\")'",
        "sed -e s/a/b/ -e s/a/@/ file",
        "ssh host echo @",
        "trap 'echo @' EXIT",
        "echo @ | cat |\n sh",
        "sh <<EOF\necho @\nEOF",
        "cat <<'EOF' | bash\necho @\nEOF",
        "echo \\@",
        "cat <<@",
    ] {
        assert!(compose_with(text, "x").is_err(), "{text}");
    }
}

proptest! {
    #[test]
    fn no_value_enters_the_script(text in "[@a $'\"`(){}<>|;#\\\\\n-]{0,40}") {
        if let Ok(Script { script, .. }) = compose_with(&text, "SECRET") {
            prop_assert!(!script.contains("SECRET"));
        }
    }
}
