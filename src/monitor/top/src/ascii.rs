//! Drawing for a terminal that has no UTF-8, such as a serial console.

use ratatui::buffer::Buffer;

/// Whether the locale's characters are UTF-8. With no locale they are ASCII.
pub fn has_utf8() -> bool {
    let mut values = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(std::env::var_os);
    let locale = values.find(|it| !it.is_empty()).unwrap_or_default();
    locale.to_string_lossy().to_lowercase().replace('-', "").contains("utf8")
}

/// Puts a likeness in the place of each character of the screen's own, and `?` for those in names.
pub fn replace(screen: &mut Buffer) {
    const OWN: &str = "↑↓←→─▁▂▃▄▅▆▇█";
    const LIKENESSES: &str = "^v<>-_.-:=+*#";
    for cell in screen.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        let mut pairs = OWN.chars().zip(LIKENESSES.chars());
        let likeness = pairs.find(|pair| cell.symbol().starts_with(pair.0));
        cell.set_char(likeness.map_or('?', |pair| pair.1));
    }
}
