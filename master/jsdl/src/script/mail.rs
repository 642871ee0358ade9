//! One scheduler's options for mail, as the other has them.

const EVENTS: [(char, &str); 4] = [('a', "FAIL"), ('b', "BEGIN"), ('e', "END"), ('n', "NONE")];

pub(super) fn for_slurm(letter: char, value: &str) -> Option<Vec<String>> {
    let events = EVENTS.iter().filter(|(letter, _)| value.contains(*letter));
    let events = events.map(|(_, word)| *word).collect::<Vec<_>>().join(",");
    match letter {
        'm' if !events.is_empty() => Some(vec![format!("--mail-type={events}")]),
        'M' => Some(vec![format!("--mail-user={value}")]),
        _ => None,
    }
}

pub(super) fn for_pbs(option: &str, value: &str) -> Option<Vec<String>> {
    let words = value.to_uppercase().replace("ALL", "FAIL,BEGIN,END");
    let events = EVENTS.iter().filter(|(_, word)| words.split(',').any(|it| it == *word));
    let letters: String = events.map(|(letter, _)| letter).collect();
    match option {
        "mail-type" if !letters.is_empty() => Some(vec!["-m".into(), letters]),
        "mail-user" if !value.is_empty() => Some(vec!["-M".into(), value.into()]),
        _ => None,
    }
}
