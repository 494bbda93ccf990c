//! Fitting a site's name into a column.

/// What stands between the line of a name and the library function that it called.
pub(crate) const BEFORE_CALLEE: &str = ", in ";

/// A name from [`crate::Calls::name`], up to its line.
pub fn without_callee(name: &str) -> &str {
    name.split_once(BEFORE_CALLEE).map_or(name, |(line, _)| line)
}

/// A name from [`crate::Calls::name`] with as few of its function's outer scopes left out as make it
/// fit. The function keeps its class, so the result may still be too wide.
pub fn abbreviate(name: &str, width: usize) -> &str {
    let function = &name[..name.find(' ').unwrap_or(name.len())];
    let mut starts: Vec<_> = function.match_indices("::").map(|(index, _)| index + 2).collect();
    starts.pop();
    starts.insert(0, 0);
    let fitting = starts.iter().find(|&&start| name[start..].chars().count() <= width);
    &name[*fitting.or(starts.last()).unwrap_or(&0)..]
}

/// As [`abbreviate`], where nothing can stand out. The file and the line are the last to go.
pub fn cut(name: &str, width: usize) -> String {
    let fits = |text: &str| text.chars().count() <= width;
    let line = abbreviate(without_callee(name), width);
    match abbreviate(name, width) {
        name if fits(name) => name.into(),
        name if name
            .rfind(BEFORE_CALLEE)
            .is_some_and(|end| fits(&format!("{}{BEFORE_CALLEE}x…", &name[..end]))) =>
        {
            name.chars().take(width - 1).chain(['…']).collect()
        }
        _ if fits(line) => line.into(),
        _ => ['…']
            .into_iter()
            .chain(line.chars().skip(line.chars().count() + 1 - width.max(1)))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_the_last_to_go() {
        let name = "shop::db::Book::place a.cpp:7, in map::map";
        for (width, expected) in [
            (42, name),
            (41, "db::Book::place a.cpp:7, in map::map"),
            (30, "Book::place a.cpp:7, in map::…"),
            (20, "Book::place a.cpp:7"),
            (12, "…ace a.cpp:7"),
        ] {
            assert_eq!(cut(name, width), expected);
        }
        assert_eq!(abbreviate(name, 0), "Book::place a.cpp:7, in map::map");
    }
}
