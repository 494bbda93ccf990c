//! Follows one process's counts on their way: the agent, the ledger, its readers, and pmcd.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use launch::{NotFound, Obstacle};
use ledgers::{FullTable, Snapshot, Watcher};
use processes::{HostPid, Mapping};
use resource::{Gap, Gaps, Level, env};
use text::{base_name, escape};

use crate::host::examine_pmcd;
use crate::{Finding, escape_path};

const KEEP: &str = "start the first program with `rtrace run --keep`, or with RTRACE_KEEP=1";
const FROM_OUTSIDE: &str = "`rtrace stat -p` shows what /proc knows of it";

/// Checks a process, or the process of a thread, as far as the first thing that hides it.
pub fn examine_process(pid: u32) -> Result<Vec<Finding>, NotFound> {
    let pid = HostPid::new(pid);
    let process = pid.status().ok_or(NotFound::Gone(pid))?.process;
    let title = process.title();
    match process.maps() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let fact = format!("{title} belongs to another user, or forbids inspection");
            return Ok(vec![Finding::problem(fact, "run rtrace as root")]);
        }
        Ok(maps) if !maps.is_empty() => {}
        _ => {
            return Ok(vec![Finding::problem(
                format!("{title} has ended, or is the kernel's"),
                "",
            )]);
        }
    }
    let Some(agent) = agent_of(process) else {
        return Ok(vec![why_no_agent(process), could_attach(process)]);
    };
    let mut findings = vec![Finding::fine(format!("{title} has {}", escape(agent.path())))];
    let directory = ledgers::directory_from_env();
    let mut watcher = Watcher::new(&directory);
    match launch::find(&mut watcher, &directory, process).map(|ledger| limits(ledger.refresh())) {
        Ok(limits) => {
            let place = match watcher.is_in_container() {
                true => format!("its container's own {}", env::DEFAULT_DIR),
                false => escape_path(&directory),
            };
            findings.push(Finding::fine(format!("its ledger is in {place}")));
            findings.extend(limits);
            findings.extend(crate::runtimes::missing_flags(process));
            findings.push(examine_pmcd(&directory, Some(process)));
        }
        Err(NotFound::NoAgent(_)) if process.variable(env::OFF).is_none() => {
            findings.push(Finding::problem(
                "it has no ledger: it was detached, or could not make one",
                "",
            ));
            findings.push(could_attach(process));
        }
        Err(_) => findings.push(why_no_ledger(process, &directory)),
    }
    Ok(findings)
}

fn could_attach(process: HostPid) -> Finding {
    match attach::check(process).map_err(|error| error.refusal) {
        Ok(()) => Finding::fine(format!("`rtrace attach {process}` would count it from now on")),
        Err(it) => Finding::note(format!("it cannot be attached to: {it}"), it.remedy()),
    }
}

fn why_no_agent(process: HostPid) -> Finding {
    let title = process.title();
    let obstacle = match launch::obstacle(process.program_link().as_os_str()) {
        _ if process.is_secure_execution() => Some(Obstacle::Privileged),
        // The loader, run as a command, looks like a static program.
        Some((_, Obstacle::Static))
            if find_mapping(process, |name| {
                name.starts_with(b"libc.so") || name.starts_with(b"ld-musl")
            })
            .is_some() =>
        {
            None
        }
        Some((_, found)) if found == Obstacle::Privileged || found.hides_only_heap() => None,
        found => found.map(|(_, obstacle)| obstacle),
    };
    if let Some(obstacle) = obstacle {
        let change = match obstacle {
            Obstacle::Privileged => "run a copy without those privileges, as the user it needs",
            Obstacle::Sanitized => "build it without the sanitizer",
            _ => "link it dynamically, for x86-64",
        };
        return Finding::problem(
            format!("{title} {obstacle}"),
            format!("{change}; {FROM_OUTSIDE}"),
        );
    }
    if let Some(agent) = &launch::preloaded_agent(process) {
        let (cause, remedy) = match process.reach(agent).exists() {
            false => ("does not exist in its file system", "correct the path, or mount it there"),
            true => (
                "could not be loaded",
                "its user must be able to read and execute the file (see NoExecPaths= in a \
                 unit), and its glibc must be 2.34 or later",
            ),
        };
        return Finding::problem(
            format!("{title} preloads {}, which {cause}", escape_path(agent)),
            remedy,
        );
    }
    let parent = process.stat().map(|stat| stat.parent);
    if let Some(parent) = parent.filter(|&parent| agent_of(parent).is_some()) {
        let fact = format!("{title} lost the agent: {} cleared its environment", parent.title());
        return Finding::problem(fact, KEEP);
    }
    let remedy = match process.service().map(|unit| escape(unit.as_bytes())) {
        Some(unit) => {
            format!("attach to it, restart it under `rtrace run`, or give {unit} rtrace's drop-in")
        }
        None => "attach to it, or restart it under `rtrace run`".to_owned(),
    };
    Finding::problem(
        format!("{title} was started without the agent"),
        format!("{remedy}; {FROM_OUTSIDE}"),
    )
}

fn why_no_ledger(process: HostPid, ours: &Path) -> Finding {
    let Some(ledger) = find_mapping(process, launch::is_ledger) else {
        return why_none_was_made(process);
    };
    let theirs = as_path(ledger.path()).parent().unwrap_or(as_path(ledger.path()));
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let (there, shown) = (identity(&process.reach(theirs)), escape_path(theirs));
    if ledger.is_deleted() {
        Finding::problem(
            format!("its ledger was removed from {shown}"),
            "restart it, and keep cleaners such as logind's RemoveIPC= away from that directory",
        )
    } else if there == identity(ours) {
        Finding::problem(
            format!("its ledger {} cannot be read", escape(ledger.path())),
            "run rtrace as root, in a version no older than the agent",
        )
    } else if there.is_some() && there != identity(theirs) {
        Finding::problem(
            format!("its ledger is in a {shown} that is private to its mount namespace"),
            format!("mount the host's {} there, and name it in its RTRACE_DIR", escape_path(ours)),
        )
    } else {
        Finding::problem(
            format!("its ledger is in {shown}, not in {}", escape_path(ours)),
            format!("read it with RTRACE_DIR={shown}, or restart it with the same RTRACE_DIR"),
        )
    }
}

fn why_none_was_made(process: HostPid) -> Finding {
    if process.variable(env::OFF).is_some() {
        return Finding::problem(
            format!("{} is set, so the agent only forwards calls", env::OFF),
            "unset it; the agent sets it for the children of a program with a strict seccomp filter",
        );
    }
    let directory = process.variable(env::DIR).map_or(env::DEFAULT_DIR.into(), PathBuf::from);
    let reached = process.reach(&directory);
    let cause = match ledgers::check_directory(&reached) {
        Err(unusable) => Some(unusable.cause().to_owned()),
        Ok(()) => process
            .status()
            .zip(reached.metadata().ok())
            .is_some_and(|(status, metadata)| !status.may_write(&metadata))
            .then(|| "is not writable for its user".to_owned()),
    };
    if let Some(cause) = cause {
        return Finding::problem(
            format!("it has no ledger: {} {cause}", escape_path(&directory)),
            "restart it with a writable RTRACE_DIR (see ReadWritePaths= in a unit)",
        );
    }
    let domain = process.security_context().filter(|_| is_selinux_enforcing());
    if let Some(domain) = domain.filter(|it| it.contains("_r:") && !it.contains(":unconfined_")) {
        return Finding::problem(
            format!("it has no ledger, and SELinux confines it as {}", escape(domain.as_bytes())),
            format!(
                "if `ausearch -m avc` shows a denial, let that domain create and map files in {}, or give it an RTRACE_DIR with a type of its own",
                escape_path(&directory)
            ),
        );
    }
    match process.file_size_limit() {
        Some(limit) => Finding::problem(
            format!("it has no ledger, and may not make a file of over {limit} bytes"),
            "raise the limit (ulimit -f, or LimitFSIZE= in a unit) and restart it",
        ),
        None => Finding::problem(
            "it has no ledger: it could not make one when it started or was forked",
            "restart it; RTRACE_DIR must be writable then, also after chroot or under seccomp",
        ),
    }
}

fn is_selinux_enforcing() -> bool {
    std::fs::read("/sys/fs/selinux/enforce").is_ok_and(|state| state.starts_with(b"1"))
}

/// The first mapping of a file whose base name passes the test.
fn find_mapping(process: HostPid, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Mapping> {
    process.maps().ok()?.into_iter().find(|mapping| is_wanted(base_name(mapping.path())))
}

fn agent_of(process: HostPid) -> Option<Mapping> {
    process.maps().ok()?.into_iter().find(launch::is_agent)
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// What a working agent leaves out.
fn limits(snapshot: &Snapshot) -> Vec<Finding> {
    let is_linked = snapshot.gaps.0 & Gaps::OF_LINKED_ALLOCATOR.0 != 0;
    let remedy = |gap| match gap {
        Gap::OwnAllocator if is_linked => "",
        Gap::AllocatorNotPatched => {
            "restart it with `rtrace run --linked-allocator patch`, or with that variable"
        }
        Gap::AllocatorStripped => "run a build that is not stripped, or install its debug file",
        Gap::AllocatorInlined => "compile the allocator without -flto, or link it dynamically",
        Gap::AllocatorUnpatchable | Gap::AllocatorUnsupported => {
            "link the allocator dynamically, or build the program with libc's"
        }
        Gap::NoDetour => "give the process the whole directory of rtrace's libraries",
        Gap::CodeProtected => {
            "turn MemoryDenyWriteExecute= off in its unit, or allow execmod in SELinux"
        }
        Gap::OwnAllocator => "put the agent first in LD_PRELOAD, or link the allocator dynamically",
        Gap::DeepBind => "if the program allows it, load that library without RTLD_DEEPBIND",
        Gap::Sandboxed => "allow the calls of systemd's @system-service in the filter",
        Gap::UncountedChild => "keep RTRACE_DIR writable for its children, also after chroot",
        Gap::UntracedExec => KEEP,
        Gap::BadSetting => "compare its RTRACE_ variables with rtrace(1)",
        _ => "",
    };
    let gaps = snapshot.gaps.iter().map(|gap| Finding::problem(gap.meaning(), remedy(gap)));
    let no_sites = (snapshot.level == Level::Count).then(|| {
        Finding::note("its level is count, so it has no call sites", "use `--level sample`")
    });
    let full = snapshot.full_tables().map(|table| {
        let remedy = match table {
            FullTable::Sites => "`rtrace record -p` names every site; free space in RTRACE_DIR if it is short",
            FullTable::Libraries => "unload libraries that are no longer needed, or fix the leaks that keep their names in use",
        };
        Finding::problem(table.to_string(), remedy)
    });
    let python = snapshot.python_limit().map(|limit| Finding::note(limit.to_string(), ""));
    gaps.chain(full).chain(no_sites).chain(python).collect()
}
