//! The table of resource types.

use crate::{Leaf, Module, Stage};

/// How acquisitions and releases of a resource pair up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// One release ends one acquisition of the same id.
    Plain,
    /// As `Plain`, and references to each object are counted on the side.
    Counted,
    /// Ids are addresses, and a release may cover any part of an acquisition.
    Range,
    /// Acquisitions are never released.
    Flow,
}

/// What decides which figures a resource has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// How its events pair up.
    pub rule: Rule,
    /// Whether it has a size in bytes.
    pub sized: bool,
}

impl Shape {
    /// The shape that has every figure.
    pub const FULL: Self = Self { rule: Rule::Counted, sized: true };

    /// Whether `leaf` means anything for this shape.
    pub fn has(self, leaf: Leaf) -> bool {
        let staged = match leaf.stage() {
            Stage::Alloc => true,
            Stage::Ref | Stage::Unref => self.rule == Rule::Counted,
            _ => self.rule != Rule::Flow,
        };
        staged && (self.sized || !leaf.in_bytes())
    }

    /// The figures of this shape, in leaf order.
    pub fn leaves(self) -> impl Iterator<Item = Leaf> {
        Leaf::ALL.into_iter().filter(move |&leaf| self.has(leaf))
    }
}

/// One row of the resource table.
#[derive(Debug)]
pub struct ResourceInfo {
    number: u8,
    /// Its name in metrics, JSON and filters.
    pub name: &'static str,
    /// sp-rtrace's name for it.
    pub alias: &'static str,
    /// The module that reports it.
    pub module: Module,
    /// Its rule, and whether it has a size.
    pub shape: Shape,
    /// What is counted, in the plural.
    pub unit: &'static str,
    /// What its growth alert says is growing, if it has an alert.
    pub alert: Option<&'static str>,
}

/// A resource type: a row of the table, or one that a process declared.
///
/// It holds its [index](Self::index), and orders by that. Its [number](Self::number) is what
/// leaves the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource(u8);

macro_rules! resources {
    ($($number:literal $id:ident $name:literal $alias:literal $module:ident $rule:ident
       $sized:literal $unit:literal $alert:expr;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Row { $($id),* }

        impl Resource {
            $(#[doc = concat!("`", $name, "`: ", $unit, ".")] pub const $id: Self = Self(Row::$id as u8);)*
        }

        const TABLE: &[ResourceInfo] = &[$(ResourceInfo {
            number: $number,
            name: $name,
            alias: $alias,
            module: Module::$module,
            shape: Shape { rule: Rule::$rule, sized: $sized },
            unit: $unit,
            alert: $alert,
        }),*];
    };
}

// A new row goes at the end, with any free number from 0 to 15 or from 32 to 79.
resources! {
    0  MEMORY       "memory"          "memory"      Memory      Plain   true  "heap blocks" Some("heap");
    1  FD           "file.fd"         "fd"          File        Plain   false "file descriptors" Some("descriptors");
    2  STREAM       "file.fp"         "fp"          File        Plain   false "stdio streams" Some("FILE streams");
    3  SHM_OBJECT   "shmposix.object" "pshmobj"     ShmPosix    Plain   false "POSIX shared memory objects" Some("POSIX shared memory objects");
    4  SHM_FD       "shmposix.fd"     "pshmfd"      ShmPosix    Plain   false "descriptors of POSIX shared memory" None;
    5  MAPPING_SHM  "mapping.shm"     "pshmmap"     ShmPosix    Range   true  "mappings of POSIX shared memory" Some("shared mappings");
    6  MAPPING_FILE "mapping.file"    "fshmmap"     ShmPosix    Range   true  "mappings of files" Some("file mappings");
    7  MAPPING_ANON "mapping.anon"    "shmmap"      ShmPosix    Range   true  "anonymous mappings" Some("anonymous mappings");
    8  SEGMENT      "shmsysv.segment" "segment"     ShmSysv     Plain   true  "System V shared memory segments" Some("System V segments");
    9  ATTACHMENT   "shmsysv.address" "address"     ShmSysv     Plain   true  "System V shared memory attachments" Some("System V attachments");
    10 TRANSFER     "memtransfer"     "memtransfer" MemTransfer Flow    true  "memory copies and fills" None;
    11 GOBJECT      "gobject"         "gobject"     GObject     Counted true  "GObject instances" Some("GObjects");
    12 QOBJECT      "qobject"         "qobject"     QObject     Plain   false "QObject instances" Some("QObjects");
    13 THREAD       "thread"          "thread"      Thread      Plain   true  "threads" Some("threads");
    15 CHILD        "child"           "child"       Child       Plain   false "child processes" Some("unreaped children");
    32 WATCH        "inotify"         "inotify"     File        Plain   false "inotify watches" Some("inotify watches");
    14 PYTHON       "python"          "python"      Python      Plain   true  "Python objects" Some("Python objects");
}

impl Resource {
    /// How many rows the table has.
    pub const BUILT_IN: usize = TABLE.len();
    /// How many of them sp-rtrace has, which are those that every agent knows.
    pub const ORIGINAL: usize = 13;
    /// How many rows the table can have.
    pub const MAX_BUILT_IN: usize = 64;
    /// The number of the first resource that a process declares.
    pub const FIRST_CUSTOM: u8 = 16;
    /// How many resources one process may declare.
    pub const MAX_CUSTOM: usize = 16;
    /// What stands before a declared resource's name in JSON, filters and suppressions.
    pub const CUSTOM_PREFIX: &str = "custom.";
    /// One more than the highest index.
    pub const LIMIT: usize = Self::BUILT_IN + Self::MAX_CUSTOM;

    /// The resource with this number, if there can be one.
    #[inline]
    pub const fn from_number(number: u8) -> Option<Self> {
        if (number as usize) < BY_NUMBER.len() { BY_NUMBER[number as usize] } else { None }
    }

    /// Every resource by index: the rows of the table, then those that a process can declare.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::LIMIT as u8).map(Self)
    }

    /// The resources that a process can declare, in the order in which it gets them.
    pub fn customs() -> impl Iterator<Item = Self> {
        (Self::BUILT_IN as u8..Self::LIMIT as u8).map(Self)
    }

    /// The built-in resource with this name or alias.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::built_in().find(|(_, info)| info.name == name || info.alias == name).map(|row| row.0)
    }

    /// Whether a `word` that a user gave stands for the resource with this full `name`: as that
    /// name, an alias, a family such as `file`, or what a custom resource was declared as.
    pub fn is_named(word: &str, name: &[u8]) -> bool {
        let full = Self::from_name(word).and_then(Self::info).map_or(word, |info| info.name);
        matches!(name.strip_prefix(full.as_bytes()), Some([] | [b'.', ..]))
            || name.strip_prefix(Self::CUSTOM_PREFIX.as_bytes()) == Some(word.as_bytes())
    }

    /// Whether a word stands for a built-in resource, or says that it is a custom one's name.
    pub fn could_be_named(word: &str) -> bool {
        word.starts_with(Self::CUSTOM_PREFIX)
            || Self::built_in().any(|(_, info)| Self::is_named(word, info.name.as_bytes()))
    }

    /// The rows of the table.
    pub fn built_in() -> impl Iterator<Item = (Self, &'static ResourceInfo)> {
        TABLE.iter().zip(0..).map(|(info, index)| (Self(index), info))
    }

    /// Its number in probes, rings, traces and PMIDs.
    #[inline]
    pub const fn number(self) -> u8 {
        NUMBERS[self.index()]
    }

    /// Its position in [`Self::all`]. That of a row never changes; that of a declared resource does.
    #[inline]
    pub const fn index(self) -> usize {
        if (self.0 as usize) < Self::LIMIT { self.0 as usize } else { 0 }
    }

    /// Its position in [`Self::customs`], if a process declared it.
    #[inline]
    pub const fn custom_index(self) -> Option<usize> {
        self.index().checked_sub(Self::BUILT_IN)
    }

    /// Whether it is a row after the original ones. A user's own resource may have had its name first.
    #[inline]
    pub const fn is_added(self) -> bool {
        self.index() >= Self::ORIGINAL && self.index() < Self::BUILT_IN
    }

    /// Whether the figures of its sites in a ledger are estimates.
    pub fn is_sampled(self) -> bool {
        [Self::MEMORY, Self::TRANSFER, Self::PYTHON].contains(&self)
    }

    /// Its row, unless a process declared it.
    pub const fn info(self) -> Option<&'static ResourceInfo> {
        if self.index() < TABLE.len() { Some(&TABLE[self.index()]) } else { None }
    }
}

const NUMBERS: [u8; Resource::LIMIT] = {
    let (mut numbers, mut index) = ([0; Resource::LIMIT], 0);
    while index < Resource::LIMIT {
        numbers[index] = match Resource(index as u8).custom_index() {
            Some(custom) => Resource::FIRST_CUSTOM + custom as u8,
            None => TABLE[index].number,
        };
        index += 1;
    }
    numbers
};

const NUMBER_LIMIT: usize = Resource::MAX_BUILT_IN + Resource::MAX_CUSTOM;

const BY_NUMBER: [Option<Resource>; NUMBER_LIMIT] = {
    let (mut resources, mut index) = ([None; NUMBER_LIMIT], 0);
    while index < Resource::LIMIT {
        let number = NUMBERS[index] as usize;
        assert!(resources[number].is_none(), "two resources have one number");
        resources[number] = Some(Resource(index as u8));
        index += 1;
    }
    resources
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_aliases_find_their_rows() {
        assert_eq!(Resource::from_name("file.fd"), Some(Resource::FD));
        assert_eq!(Resource::from_name("shmmap"), Some(Resource::MAPPING_ANON));
        assert_eq!(Resource::from_name("qobject"), Some(Resource::QOBJECT));
        assert_eq!(Resource::from_name("file"), None);
    }

    #[test]
    fn numbers_16_to_31_are_custom_and_every_number_finds_its_resource() {
        assert!(Resource::customs().map(Resource::number).eq(16..32));
        assert!(Resource::all().all(|known| Resource::from_number(known.number()) == Some(known)));
        assert_eq!((0..=u8::MAX).filter_map(Resource::from_number).count(), Resource::LIMIT);
    }

    #[test]
    fn shapes_leave_out_what_means_nothing() {
        let shape = |resource: Resource| resource.info().unwrap().shape;
        assert!(shape(Resource::TRANSFER).leaves().eq([Leaf::AllocCount, Leaf::AllocBytes]));
        assert!(!shape(Resource::FD).has(Leaf::LiveBytes));
        assert!(!shape(Resource::MEMORY).has(Leaf::RefCount));
        assert_eq!(shape(Resource::GOBJECT).leaves().count(), 13);
    }
}
