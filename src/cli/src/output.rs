//! Where a command's words and results go.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// Tells the user something on standard error, if that is open.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("rtrace: {message}\n").as_bytes());
}

/// Whether the error is only that the reader of the output has had enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Creates a trace. Only `force` lets it take the place of a file.
pub fn create_trace(path: &Path, force: bool) -> io::Result<File> {
    // A device or a pipe has nothing to lose.
    let may_exist = force || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    (if may_exist { File::create(path) } else { File::create_new(path) }).map_err(|error| {
        let cause = if error.kind() == io::ErrorKind::AlreadyExists && !path.is_dir() {
            "it exists; --force overwrites it".into()
        } else {
            error.to_string()
        };
        io::Error::new(error.kind(), format!("{}: {cause}", path.display()))
    })
}

/// A file that a flag names, or standard output for `-`.
pub struct Output {
    path: PathBuf,
    file: Option<File>,
}

impl Output {
    /// Opens it before the work, so that a bad path loses nothing. What it holds stays until
    /// there is something to write.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let open = || File::options().write(true).create(true).truncate(false).open(path);
        let file = (path != Path::new("-")).then(open).transpose();
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Replaces its content.
    pub fn write(
        self,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let write = || {
            let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match self.file {
                Some(file) => {
                    if file.metadata()?.is_file() {
                        file.set_len(0)?;
                    }
                    Box::new(file)
                }
                None => Box::new(io::stdout().lock()),
            });
            content(&mut out).and_then(|()| out.flush())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
