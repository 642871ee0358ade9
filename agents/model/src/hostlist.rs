//! Slurm's lists of hosts, such as `r[1-2]n[01-03,7],big1`.

pub const MAX_LISTED_HOSTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it must be host names, as in n[01-04],big1")]
    Syntax,
    #[error("it has more than {MAX_LISTED_HOSTS} hosts")]
    TooMany,
}

pub fn expand(list: &str) -> Result<Vec<String>, Flaw> {
    let mut in_brackets = false;
    let patterns = list.split(|c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        [',', ' ', '\t'].contains(&c) && !in_brackets
    });
    let mut names = Vec::new();
    for mut pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        // Each part is a text and the numbers that may follow it.
        let (mut parts, mut count, mut length) = (Vec::new(), 1, 0);
        while !pattern.is_empty() {
            let (text, rest) = pattern.split_once('[').unzip();
            let (ranges, rest) = match rest {
                Some(rest) => rest.split_once(']').ok_or(Flaw::Syntax)?,
                None => ("", ""),
            };
            let room = (MAX_LISTED_HOSTS - names.len()) / count;
            let numbers = if text.is_some() { numbers(ranges, room)? } else { vec![String::new()] };
            let text = text.unwrap_or(pattern);
            length += text.len() + numbers[0].len();
            if text.contains(']') || length > MAX_NAME_BYTES {
                return Err(Flaw::Syntax);
            }
            if numbers.len() > room {
                return Err(Flaw::TooMany);
            }
            (count, pattern) = (count * numbers.len(), rest);
            parts.push((text, numbers));
        }
        names.extend(combinations(parts));
    }
    Ok(names)
}

/// A part with one number joins the text of the next, so the names at least double at each step.
fn combinations(parts: Vec<(&str, Vec<String>)>) -> impl Iterator<Item = String> {
    let (mut stems, mut fixed) = (vec![String::new()], String::new());
    for (text, numbers) in parts {
        fixed += text;
        if let [only] = &numbers[..] {
            fixed += only;
            continue;
        }
        let text = &std::mem::take(&mut fixed);
        let longer = |stem| numbers.iter().map(move |number| format!("{stem}{text}{number}"));
        stems = stems.iter().flat_map(longer).collect();
    }
    stems.into_iter().map(move |stem| stem + &fixed)
}

/// Expands the ranges into at least one number, and at most `room`.
fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, Flaw> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| text.parse::<u64>().map_err(|_| Flaw::Syntax);
        let (width, first, last) = (first.len().min(20), number(first)?, number(last)?);
        if last.checked_sub(first).ok_or(Flaw::Syntax)? >= (room - numbers.len()) as u64 {
            return Err(Flaw::TooMany);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}
