//! Choosing the call of a stack after which to name it.

use symbols::{FrameKind, SourceFrame};

use crate::Evidence;
use crate::origin::{self, Origin};
use crate::role::Role;

pub type Judged<'a> = (SourceFrame<'a>, Evidence);

/// How good a name a call makes, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Own,
    /// Perhaps the user's, but a caller has more to show for it.
    Doubtful,
    /// In a program that is itself a package.
    Package,
    Library,
    Runtime,
    Interpreter,
}

/// What a whole stack tells of the program.
struct Program<'a> {
    /// The innermost call in its executable, if the system installed that.
    installed: Option<SourceFrame<'a>>,
    /// The directory of its source, if that lies among the dependencies, as after `cargo install`.
    package: Option<&'a [u8]>,
}

impl<'a> Program<'a> {
    fn of(calls: &[Judged<'a>]) -> Self {
        let installed = calls.iter().find(|(_, evidence)| evidence.origin == Origin::Installed);
        let main = calls.iter().find(|(call, evidence)| {
            evidence.role == Role::Main && origin::of_source(call) == Some(Origin::Library)
        });
        Self {
            installed: installed.map(|judged| judged.0),
            package: main.map(|(call, _)| origin::package_of(&call.location.file)),
        }
    }

    fn has(&self, call: &SourceFrame) -> bool {
        let is_in_package = |package| call.location.file.starts_with(package);
        let is_private = |installed: SourceFrame| {
            // `ssl_client` is no owner of `libssl.so`, and has the better name if it has lines.
            (installed.location.file.is_empty() || !call.location.file.is_empty())
                && origin::of_source(call).is_none()
                && call
                    .library
                    .zip(installed.library)
                    .is_some_and(|(it, of)| origin::is_part_of(it, of))
        };
        self.package.is_some_and(is_in_package) || self.installed.is_some_and(is_private)
    }
}

/// The calls that could name a stack: those between the allocator and the start-up code.
fn candidates(calls: &[Judged]) -> impl Iterator<Item = usize> {
    let has = |role| move |(_, evidence): &Judged| evidence.role == role;
    let end = calls.iter().position(has(Role::StartUp)).map_or(calls.len(), |index| index + 1);
    let start = calls[..end].iter().rposition(has(Role::Allocator)).map_or(0, |index| index + 1);
    // A stripped allocator exports its entry, and leaves its own helpers without names.
    let named = calls[start..end].iter().position(|(call, _)| !call.location.function.is_empty());
    let shim = named.map(|named| start + named).filter(|&index| has(Role::Shim)(&calls[index]));
    (shim.unwrap_or(start)..end).filter(move |&index| match calls[index].1.role {
        Role::Shim => false,
        // One that only passes its members on has no line to fix, and most often no source at all.
        Role::Derived => !calls[start..index].last().is_some_and(|(_, callee)| {
            callee.role == Role::Derived
                || matches!(callee.origin, Origin::Library | Origin::Runtime)
        }),
        _ => true,
    })
}

/// The index of the innermost call in the user's own code, or else in what comes nearest to that.
/// A stack of nothing but wrappers is named after its innermost call.
pub fn choose(calls: &[Judged]) -> usize {
    let is_own = |&index: &usize| calls[index].1.origin == Origin::Own;
    let own = candidates(calls).find(is_own);
    let caller = own.and_then(|index| calls[index].0.library);
    let program = own.is_none().then(|| Program::of(calls));
    let has_main_crate = || {
        let is_main = |(call, evidence): &Judged| {
            evidence.origin == Origin::Unknown && origin::is_rust(&call.location.function)
        };
        candidates(calls).any(|index| is_main(&calls[index]))
    };
    let rank = |index: usize| {
        let (call, evidence) = &calls[index];
        let is_linked = |(code, caller)| origin::is_linked_by(code, caller);
        let is_program = || !evidence.is_marked && program.as_ref().is_some_and(|it| it.has(call));
        match evidence.origin {
            Origin::Interpreter => Rank::Interpreter,
            _ if evidence.role == Role::StartUp => Rank::Runtime,
            Origin::OtherCrate if has_main_crate() => Rank::Doubtful,
            Origin::Unknown | Origin::OtherCrate
                if call.library.zip(caller).is_some_and(is_linked) =>
            {
                Rank::Doubtful
            }
            Origin::Unknown if call.kind == FrameKind::Python && own.is_some() => Rank::Doubtful,
            Origin::Own | Origin::Unknown | Origin::OtherCrate => Rank::Own,
            Origin::Installed => Rank::Package,
            Origin::Library if is_program() => Rank::Package,
            Origin::Library => Rank::Library,
            Origin::Runtime => Rank::Runtime,
        }
    };
    let inner = candidates(calls).take_while(|&index| own.is_none_or(|own| index <= own));
    inner.min_by_key(|&index| rank(index)).unwrap_or(0)
}
