//! Puts text from users and clouds into messages safely.

const LONGEST_QUOTE: usize = 80;

/// Quotes a value for a message: escaped, so that it cannot steer a terminal, and cut short.
pub fn quoted(value: &str) -> String {
    format!("{:?}", shortened(value, LONGEST_QUOTE))
}

/// Makes one printable line of at most `bytes` bytes.
pub fn one_line(text: &str, bytes: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    shortened(
        &words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" "),
        bytes,
    )
}

pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// Joins items with commas.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// An error and its causes on one line, without the repeats that wrapped errors often carry.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        let cause = cause.to_string();
        if line.is_empty() {
            line = cause;
        } else if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    one_line(&line, 2000)
}

/// The option that is most like `typed`.
pub fn nearest<'a>(typed: &str, options: impl IntoIterator<Item = &'a str>) -> &'a str {
    by_likeness(typed, options).first().unwrap_or(&"")
}

/// The options in order of likeness to `typed`, the likest first.
pub(crate) fn by_likeness<'a>(
    typed: &str,
    options: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    let typed = shortened(typed, 320).to_lowercase();
    let mut options: Vec<_> = options.into_iter().collect();
    options.sort_by_cached_key(|option| {
        let lower = option.to_lowercase();
        // A key that lacks only its first part is nearer than any count of edits says.
        let lacks_head = lower
            .strip_suffix(&typed)
            .is_some_and(|head| head.ends_with(['.', '/']));
        (
            !lacks_head,
            strsim::damerau_levenshtein(&typed, &lower),
            *option,
        )
    });
    options.dedup();
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_escapes_control_characters() {
        assert_eq!(quoted("a\u{1b}[2J\n"), r#""a\u{1b}[2J\n""#);
    }

    #[test]
    fn shortening_respects_characters_and_the_limit() {
        assert_eq!(shortened("ääää", 6), "ä…");
        assert_eq!(one_line("a\r\n\tb\u{7}", 10), "a b");
    }
}
