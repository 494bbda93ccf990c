//! What a process has named: its libraries, Python functions, contexts and declared functions.

use std::collections::HashMap;
use std::mem::offset_of;

use resource::{Function, MAX_CONTEXTS};

use crate::bytes::{Bytes, field, read_list};
use crate::{Fault, Ledger};
use ledger::layout::{self, FunctionText, Header, LedgerMemory, Name, PythonFunction};

/// A program or a library that a stack has passed through. Its path and its id are only
/// what the process says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Library {
    /// Its path, as the process sees it: any bytes.
    pub path: Vec<u8>,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Its first address, or 0 if it has been unloaded.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// What was added to the addresses in its file.
    pub bias: u64,
}

impl Ledger {
    /// The libraries, by the numbers that frames have. An entry stays as it is while a site has a
    /// frame in it, so read the list after the sites and before their stacks.
    pub fn libraries(&self) -> Result<Vec<Library>, Fault> {
        let list = (offset_of!(Header, status.libraries), self.offsets.libraries);
        read_list::<layout::Library, _>(&*self.file()?, list, layout::LIBRARIES, |bytes| {
            let length = field!(bytes, layout::Library, build_id_length).word() as usize;
            Library {
                path: field!(bytes, layout::Library, path).text(),
                build_id: field!(bytes, layout::Library, build_id)
                    .all()
                    .get(..length)
                    .unwrap_or_default()
                    .to_vec(),
                start: field!(bytes, layout::Library, start).word(),
                end: field!(bytes, layout::Library, end).word(),
                bias: field!(bytes, layout::Library, bias).word(),
            }
        })
    }

    /// The text of each [`PythonFunction`] by its key. Read them after the sites, as for the libraries.
    pub fn python_functions(&self) -> Result<HashMap<u64, Vec<u8>>, Fault> {
        let list = (
            offset_of!(Header, status.python_functions),
            offset_of!(LedgerMemory, python_functions),
        );
        let most = if self.offsets.version == 1 { 0 } else { layout::PYTHON_FUNCTIONS };
        let texts =
            read_list::<FunctionText, _>(&*self.file()?, list, most, |bytes: Bytes<'_>| {
                bytes.text()
            })?;
        Ok(texts.into_iter().map(|text| (PythonFunction(&text).key(), text)).collect())
    }

    /// The names of the contexts, by bit.
    pub fn contexts(&self) -> Result<Vec<Vec<u8>>, Fault> {
        let list = (offset_of!(Header, status.contexts), self.offsets.contexts);
        read_list::<Name, _>(&*self.file()?, list, MAX_CONTEXTS, |bytes: Bytes<'_>| bytes.text())
    }

    /// The functions that the process declared, with their names.
    pub fn functions(&self) -> Result<Vec<(Function, Vec<u8>)>, Fault> {
        let list = (offset_of!(Header, status.functions), self.offsets.functions);
        let names =
            read_list::<Name, _>(&*self.file()?, list, layout::FUNCTIONS, |bytes: Bytes<'_>| {
                bytes.text()
            })?;
        Ok((Function::FIRST_CUSTOM..).map(Function).zip(names).collect())
    }
}
