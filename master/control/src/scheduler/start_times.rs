//! Times such as `--begin=16:00`, fixed to the moment at which their job was submitted.
//!
//! A placeholder may be submitted hours later, or again, and would then wait for the next 16:00.

use jiff::civil::{Date, Time};
use jiff::{SignedDuration, Timestamp, Zoned};

const HOURS: [(&str, &str); 5] = [
    ("midnight", "0:00"),
    ("elevenses", "11:00"),
    ("noon", "12:00"),
    ("fika", "15:00"),
    ("teatime", "16:00"),
];
const UNITS: [(&str, i64); 6] =
    [("", 1), ("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
/// The 29th of February may be eight years away.
const DAYS_SEARCHED: usize = 8 * 366;

/// A time that has its year, or that is not understood, is left for the scheduler.
pub(crate) fn fix(arguments: &mut [String], submitted: &Zoned) {
    let mut follows_a = false;
    for argument in arguments {
        let fixed = match argument.split_once('=') {
            Some((name @ ("--begin" | "--deadline"), text)) => {
                slurms(text, submitted).map(|time| format!("{name}=uts{}", time.as_second()))
            }
            _ if follows_a => {
                pbss(argument, submitted).map(|time| time.strftime("%Y%m%d%H%M.%S").to_string())
            }
            _ => None,
        };
        follows_a = argument == "-a";
        if let Some(fixed) = fixed {
            *argument = fixed;
        }
    }
}

fn slurms(text: &str, now: &Zoned) -> Option<Timestamp> {
    let mut text = text.trim().to_lowercase();
    if let Some(delay) = text.strip_prefix("now") {
        return now.timestamp().checked_add(delay_of(&delay.replace(' ', ""))?).ok();
    }
    let mut day = None;
    for (word, date) in [("today", now.date()), ("tomorrow", now.date().tomorrow().ok()?)] {
        day = day.or(text.contains(word).then_some(date));
        text = text.replace(word, " ");
    }
    for (word, time) in HOURS {
        text = text.replace(word, &format!(" {time} "));
    }
    let text = text.replace(" am", "am").replace(" pm", "pm");
    let words = text.split([' ', '-', 't']).filter(|word| !word.is_empty());
    let (times, dates): (Vec<_>, Vec<_>) = words.partition(|word| word.contains(':'));
    let time = match times[..] {
        [] if day.is_some() || !dates.is_empty() => Time::midnight(),
        [time] => time_of_day(time)?,
        _ => return None,
    };
    let found = match (day, &dates[..]) {
        (Some(day), []) => day.to_datetime(time).to_zoned(now.time_zone().clone()).ok()?,
        (None, []) => next(now, time, |_| true)?,
        (None, [date]) => {
            let (month, day) = date.split_once(['/', '.']).or(date.split_at_checked(2))?;
            let wanted = (month.parse().ok()?, day.parse().ok().filter(|_| day.len() <= 2)?);
            next(now, time, |date| (date.month(), date.day()) == wanted)?
        }
        _ => return None,
    };
    Some(found.timestamp())
}

fn delay_of(text: &str) -> Option<SignedDuration> {
    if text.is_empty() {
        return Some(SignedDuration::ZERO);
    }
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('s').filter(|rest| !rest.is_empty()).unwrap_or(unit);
    let (_, seconds) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
    let count: i64 = count.parse().ok().filter(|_| count.starts_with(['+', '-']))?;
    Some(SignedDuration::from_secs(count.checked_mul(seconds)?))
}

fn time_of_day(text: &str) -> Option<Time> {
    let clock = text.trim_end_matches(['a', 'p', 'm']);
    let parts: Option<Vec<i8>> = clock.split(':').map(|part| part.parse().ok()).collect();
    let (hour, minute, second) = match parts?[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match (&text[clock.len()..], hour) {
        ("", _) => hour,
        ("am", 0..=12) => hour % 12,
        ("pm", 0..=12) => hour % 12 + 12,
        _ => return None,
    };
    Time::new(hour, minute, second, 0).ok()
}

/// `[[MM]DD]hhmm[.SS]`.
fn pbss(text: &str, now: &Zoned) -> Option<Zoned> {
    let (digits, second) = text.split_once('.').unwrap_or((text, "0"));
    let pair = |at: usize| digits.get(at..at + 2)?.parse().ok();
    let pairs: Vec<i8> = (0..digits.len()).step_by(2).map(pair).collect::<Option<_>>()?;
    let [date @ .., hour, minute] = &pairs[..] else { return None };
    let time = Time::new(*hour, *minute, second.parse().ok()?, 0).ok()?;
    next(now, time, |day| [day.month(), day.day()].ends_with(date))
}

/// The first such time after `now`, on a day that suits.
fn next(now: &Zoned, time: Time, suits: impl Fn(Date) -> bool) -> Option<Zoned> {
    let days = std::iter::successors(Some(now.date()), |day| day.tomorrow().ok());
    let mut times = days.take(DAYS_SEARCHED).filter(|day| suits(*day));
    let found = times.find(|day| day.to_datetime(time) > now.datetime())?;
    found.to_datetime(time).to_zoned(now.time_zone().clone()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn submitted() -> Zoned {
        "2026-03-28T15:30:10+01:00[+01:00]".parse().unwrap()
    }

    #[test]
    fn each_of_slurms_forms_counts_from_the_submission() {
        for (text, expected) in [
            ("now", "2026-03-28T15:30:10"),
            ("now+90", "2026-03-28T15:31:40"),
            ("NOW + 7days", "2026-04-04T15:30:10"),
            ("now-1hour", "2026-03-28T14:30:10"),
            ("16:00", "2026-03-28T16:00:00"),
            ("3:30 PM", "2026-03-29T15:30:00"),
            ("12:05:07am", "2026-03-29T00:05:07"),
            ("teatime", "2026-03-28T16:00:00"),
            ("midnight", "2026-03-29T00:00:00"),
            ("today", "2026-03-28T00:00:00"),
            ("tomorrowT09:00", "2026-03-29T09:00:00"),
            ("0401", "2026-04-01T00:00:00"),
            ("3/1-noon", "2027-03-01T12:00:00"),
        ] {
            let time = slurms(text, &submitted()).expect(text);
            let time = time.to_zoned(submitted().time_zone().clone());
            assert_eq!(time.datetime().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn a_time_with_its_year_or_a_bad_one_is_left_as_written() {
        for text in
            ["2026-04-01T10:00", "040127", "4/1/27", "uts1900000000", "now+1s", "25:00", "é", ""]
        {
            assert_eq!(slurms(text, &submitted()), None, "{text}");
        }
        assert_eq!(slurms("now+9223372036854775807weeks", &submitted()), None);
    }

    #[test]
    fn only_the_values_of_options_for_times_change() {
        let mut words = ["-a", "0900", "-N", "0900", "-a", "011200.30", "-a", "2704011200"]
            .into_iter()
            .chain(["--comment=now", "--deadline=now+1"])
            .map(String::from)
            .collect::<Vec<_>>();
        fix(&mut words, &submitted());
        let expected = "-a 202603290900.00 -N 0900 -a 202604011200.30 -a 2704011200 \
            --comment=now --deadline=uts1774708211";
        assert_eq!(words.join(" "), expected);
    }
}
