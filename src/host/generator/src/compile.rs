//! Running the C compiler.

use std::ffi::OsString;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::Description;

const HEADER: &str = include_str!("../../../agent/modules/rtrace.h");
/// The version script. Any other exported symbol could interpose one of the traced program's.
const EXPORTS: &str = "{ global: __gmon_start__; local: *; };\n";

/// An undefined symbol would stop the traced program at load time, so `-z defs` fails the link.
#[rustfmt::skip]
const FLAGS: &[&str] = &[
    "-shared", "-fPIC", "-O2", "-g", "-fasynchronous-unwind-tables",
    "-Werror=implicit-function-declaration", "-Werror=implicit-int", "-Werror=int-conversion",
    "-Wl,-z,defs", "-Wl,-z,now", "-Wl,-z,nodelete", "-Wl,-z,noexecstack",
];

/// A module could not be built.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// A file could not be written.
    #[error("cannot write in {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    /// The compiler could not be run.
    #[error("cannot run the C compiler `{0}`: {1}; install one, or name it in CC")]
    NoCompiler(String, io::Error),
    /// The compiler has said, on standard error, what it does not accept.
    #[error("the C compiler rejects {}", .0.display())]
    Rejected(PathBuf),
}

/// How a module's source begins, before its name.
const MARK: &str = "/* The rtrace module ";

impl Description {
    /// The module as C, for a description that was read from `origin`.
    pub fn source(&self, origin: &Path) -> String {
        let (name, c) = (&self.name, self.to_c(&origin.to_string_lossy()));
        format!("{MARK}{name} is compiled with: rtrace module build THIS_FILE */\n{c}")
    }
}

/// How to turn descriptions into libraries.
pub struct Compiler<'a> {
    /// The object file of the module runtime.
    pub runtime: &'a [u8],
    /// More arguments for the compiler, such as `-I`.
    pub flags: &'a [OsString],
}

impl Compiler<'_> {
    /// Builds the description that was read from `origin`, and gives the library's path in
    /// `directory`. An older library is replaced by a rename, and only by one that is whole.
    pub fn build(
        &self,
        description: &Description,
        origin: &Path,
        directory: &Path,
    ) -> Result<PathBuf, BuildError> {
        let source = description.to_c(&origin.to_string_lossy());
        self.compile(source.as_bytes(), &description.library_name(), origin, directory)
    }

    /// As [`Self::build`], if `origin` holds what [`Description::source`] gave.
    pub fn build_source(
        &self,
        origin: &Path,
        directory: &Path,
    ) -> Option<Result<PathBuf, BuildError>> {
        let mut start = [0; MARK.len()];
        origin.is_file().then(|| fs::File::open(origin)?.read_exact_at(&mut start, 0))?.ok()?;
        let source = (start == MARK.as_bytes()).then(|| fs::read(origin).ok())??;
        let name = source.strip_prefix(MARK.as_bytes())?.split(|&byte| byte == b' ').next()?;
        let name = str::from_utf8(name).ok()?;
        crate::description::check_module_name(name).ok()?;
        Some(self.compile(&source, &crate::description::library_name(name), origin, directory))
    }

    fn compile(
        &self,
        source: &[u8],
        library: &str,
        origin: &Path,
        directory: &Path,
    ) -> Result<PathBuf, BuildError> {
        let unwritable = |error| BuildError::Write(directory.into(), error);
        fs::create_dir_all(directory).map_err(unwritable)?;
        let work = tempfile::Builder::new()
            .prefix(".rtrace-")
            .tempdir_in(directory)
            .map_err(unwritable)?;
        let write = |name, content: &[u8]| {
            let path = work.path().join(name);
            fs::write(&path, content).map(|()| path).map_err(unwritable)
        };
        write("rtrace.h", HEADER.as_bytes())?;
        let source = write("module.c", source)?;
        let (runtime, exports) =
            (write("runtime.o", self.runtime)?, write("exports", EXPORTS.as_bytes())?);
        let draft = work.path().join(library);

        let compiler = std::env::var("CC").unwrap_or_default();
        let mut words = compiler.split_whitespace();
        let program = words.next().unwrap_or("cc");
        let beside = origin.parent().filter(|parent| !parent.as_os_str().is_empty());
        let status = Command::new(program)
            .args(words)
            .args(FLAGS)
            .arg("-iquote")
            .arg(beside.unwrap_or(Path::new(".")))
            .args(["-Xlinker", "--version-script", "-Xlinker"])
            .args([&exports, &source, &runtime])
            .arg("-o")
            .arg(&draft)
            .args(self.flags)
            .status()
            .map_err(|error| BuildError::NoCompiler(program.into(), error))?;
        if !status.success() {
            return Err(BuildError::Rejected(origin.into()));
        }
        let library = directory.join(library);
        fs::rename(&draft, &library).map_err(unwritable)?;
        Ok(library)
    }
}
