//! A live view of traced processes in the terminal.
//!
//! A [`Source`] gives readings, `state` keeps their history and the user's choices, and `screen`
//! draws that.

#![forbid(unsafe_code)]

mod ascii;
mod remote;
mod screen;
mod source;
mod state;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

pub use remote::Remote;
pub use source::{Local, Process, Site, Source};
use state::State;

/// Shows `source`, read every `interval`, until the user quits.
pub fn run(source: &mut dyn Source, interval: Duration) -> anyhow::Result<()> {
    let is_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    anyhow::ensure!(is_terminal, "top needs a terminal; `rtrace stat -p PID` does not");
    let result = show(&mut ratatui::try_init()?, source, interval);
    ratatui::restore();
    result
}

fn show(
    terminal: &mut DefaultTerminal,
    source: &mut dyn Source,
    interval: Duration,
) -> anyhow::Result<()> {
    let (mut state, mut due, has_utf8) = (State::default(), Instant::now(), ascii::has_utf8());
    loop {
        if Instant::now() >= due {
            state.take(source.processes()?);
            state.verdicts = source.verdicts();
            due = Instant::now() + interval;
        }
        state.sites = state.open.map(|pid| source.sites(pid)).unwrap_or_default();
        terminal.draw(|frame| {
            screen::draw(frame, &state);
            if !has_utf8 {
                ascii::replace(frame.buffer_mut());
            }
        })?;
        // Names can arrive between readings.
        let wait = due.saturating_duration_since(Instant::now()).min(Duration::from_secs(1));
        if event::poll(wait)?
            && let Event::Key(key) = event::read()?
            && !state.press(key)
        {
            return Ok(());
        }
    }
}
