//! The files that describe the `rtrace` command, under `PREFIX/share`.

use clap::Command;
use clap_complete::Shell;
use resource::{Gap, Module, env};

use crate::{Page, header};

/// A file to install.
pub struct File {
    /// The path below `PREFIX/share`.
    pub path: String,
    pub content: Vec<u8>,
}

/// A page for `command`, for each subcommand and for the C API, and each shell's completions.
pub fn files(mut command: Command) -> Vec<File> {
    let mut files = Vec::new();
    // The generators would offer hidden commands too.
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let offered = Command::new("rtrace").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/rtrace"),
        (Shell::Zsh, "zsh/site-functions/_rtrace"),
        (Shell::Fish, "fish/vendor_completions.d/rtrace.fish"),
    ] {
        let mut content = Vec::new();
        clap_complete::generate(shell, &mut offered.clone(), "rtrace", &mut content);
        files.push(File { path: path.to_owned(), content });
    }
    command = command.disable_help_subcommand(true);
    command.build();
    let mut pages = vec![("man1/rtrace.1".to_owned(), overview(&command))];
    add_subcommands(&command, &mut pages);
    pages.push(("man3/rtrace.3".to_owned(), header::page()));
    let alias = |name| (format!("man3/{name}.3"), ".so man3/rtrace.3\n".to_owned());
    pages.extend(header::functions().map(alias));
    let file =
        |(path, text): (_, String)| File { path: format!("man/{path}"), content: text.into() };
    files.extend(pages.into_iter().map(file));
    files
}

fn add_subcommands(parent: &Command, pages: &mut Vec<(String, String)>) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        pages.push((format!("man1/{name}.1"), Page::of_command(command).see_also("rtrace(1)")));
        add_subcommands(command, pages);
    }
}

fn overview(command: &Command) -> String {
    let mut page = Page::of_command(command);
    page.section("EXAMPLES");
    page.paragraph("See whether a server leaks, and from which line:")
        .code("rtrace leaks -- ./server");
    page.paragraph("Count what a command leaves behind:").code("rtrace stat -- ./app");
    page.paragraph("Watch a server in Performance Co-Pilot:");
    page.code("rtrace run -- ./server &\nrtrace pcp -- pminfo -f rtrace.memory.live");
    page.section("ENVIRONMENT").paragraph(
        "rtrace run only sets variables, so a service can set them itself, with librtrace.so \
         first in LD_PRELOAD.",
    );
    let modules = Module::ALL.map(Module::name).join(", ");
    for (name, meaning) in [
        (env::DIR, &*format!("The directory of the ledgers; {} by default.", env::DEFAULT_DIR)),
        (env::MODULES, &format!("The modules that count, out of {modules}.")),
        (env::MODULE_PATH, "Directories, separated by colons, that hold modules of your own."),
        (env::LEVEL, "The level to start at: count or sample."),
        (
            env::SAMPLE_BYTES,
            &format!(
                "Fixes the mean bytes between samples. By default it adapts, from {} to {}.",
                env::FINEST_SAMPLE_BYTES,
                env::DEFAULT_SAMPLE_BYTES
            ),
        ),
        (
            env::LINKED_ALLOCATOR,
            "What to do about an allocator that is linked in: patch, warn or ignore. The default is warn.",
        ),
        (env::PYTHON_FRAMES, "If off, stacks have no frames of Python code. The default is on."),
        (env::NAME, "The program name to count under, in place of the command's."),
        (env::KEEP, "If set, programs that are started with a cleared environment keep the agent."),
        (
            "RTRACE_MINE",
            "Patterns of functions, source files or libraries that are your own code, separated by \
             commas. A site is named after its innermost call in that.",
        ),
        ("RTRACE_NOT_MINE", "Patterns of those that are not."),
        (
            "RTRACE_SHIMS",
            "More allocator wrappers after which no site is named, separated by commas.",
        ),
        (
            "RTRACE_INTERPRETER_FRAMES",
            "With on, text shows CPython's own native frames among the Python ones.",
        ),
        (env::SUPPRESSIONS, "The suppression files of pmdartrace, separated by colons."),
        (env::OFF, "If set, the agent only forwards calls."),
    ] {
        page.entry(name, &[meaning]);
    }
    page.section("EXIT STATUS").paragraph(
        "A command that runs a program ends as that did, or with 126 or 127 if it cannot start it. \
         Otherwise the status is 0, 1 for a failure, and 2 for faulty arguments. rtrace leaks adds \
         23, and rtrace check 23 and 125.",
    );
    page.section("DIAGNOSTICS").paragraph("A gap says why a process's figures are incomplete.");
    for gap in Gap::ALL {
        page.entry(gap.name(), &[gap.meaning()]);
    }
    page.see_also("pmdartrace(1), rtrace(3), PCPIntro(1)")
}
