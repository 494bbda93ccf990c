//! The commands by job, for `rtrace --help`.

use std::fmt::Write;

use clap::Command;

/// A command that is in none of these goes under [`REST`].
const JOBS: [(&str, &[&str]); 4] = [
    (
        "Watch a service",
        &["leaks", "run", "attach", "detach", "stat", "top", "snapshot", "serve", "pcp"],
    ),
    ("Gate a change", &["check"]),
    ("Explain a trace", &["record", "report", "diff", "plot", "pagemap", "export"]),
    ("See what only the kernel sees", &["mmaps", "profile"]),
];
const REST: &str = "Set up";

/// clap has only one heading for all commands.
pub fn group_by_job(command: Command) -> Command {
    // A verb has no description until it is built.
    let mut built = command.clone().disable_help_subcommand(true);
    built.build();
    let job_of = |name| JOBS.iter().find(|job| job.1.contains(&name)).map_or(REST, |job| job.0);
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for job in JOBS.map(|job| job.0).into_iter().chain([REST]) {
        let _ = writeln!(template, "\n{header}{job}:{header:#}");
        let shown = built.get_subcommands().filter(|it| !it.is_hide_set());
        for verb in shown.filter(|it| job_of(it.get_name()) == job) {
            let (name, about) = (verb.get_name(), verb.get_about().cloned().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:8}{literal:#}  {about}");
        }
    }
    let _ = write!(
        template,
        "\n{header}Options:{header:#}\n{{options}}\n\n\
         Start with `rtrace leaks -- ./server`. `rtrace help COMMAND` has a command's flags.\n"
    );
    command.help_template(template)
}
