//! The static variables of the program and its libraries, by their ELF symbols.

use crate::debug_info::{self, Symbol};
use crate::symbols::demangle;
use outboard_core::Span;
use outboard_process::files::{self, File};
use parking_lot::RwLock;
use std::sync::Arc;

pub(super) struct Variable {
    pub(super) span: Span,
    symbol: &'static str,
    starts_as_zeros: bool,
}

impl Variable {
    pub(super) fn name(&self) -> String {
        demangle(self.symbol)
    }
}

/// A file's variables by address, each with the furthest end of it and those before it.
type Table = Arc<[(Symbol, u64)]>;

fn table_of(file: &File) -> Table {
    static TABLES: RwLock<Vec<(File, Table)>> = RwLock::new(Vec::new());
    let known = TABLES.read().iter().find(|(known, _)| known == file).map(|it| Arc::clone(&it.1));
    known.unwrap_or_else(|| {
        let (mut symbols, mut reach) = (debug_info::variables(file), 0);
        symbols.sort_by_key(|symbol| symbol.span.start());
        let with_reach = |symbol: Symbol| {
            reach = symbol.span.end().max(reach);
            (symbol, reach)
        };
        let table: Table = symbols.into_iter().map(with_reach).collect();
        TABLES.write().push((file.clone(), Arc::clone(&table)));
        table
    })
}

/// The variable that holds `address`. Of several, such as a common block and its members, it is the
/// one that reaches furthest.
pub(super) fn around(address: u64) -> Option<Variable> {
    let table = table_of(&files::at(address)?);
    let before = &table[..table.partition_point(|it| it.0.span.start() <= address)];
    let reach = before.last().map(|it| it.1).filter(|&reach| reach > address)?;
    let (symbol, _) = before.iter().rfind(|it| it.0.span.end() == reach)?;
    Some(Variable {
        span: symbol.span,
        symbol: symbol.name,
        starts_as_zeros: symbol.starts_as_zeros,
    })
}

/// Whether `address` is known to be in a variable to which its file gives no value.
pub(in crate::check) fn starts_as_zeros(address: u64) -> bool {
    around(address).is_some_and(|variable| variable.starts_as_zeros)
}
