//! From the symbols that compilers make to the names in the source.

/// What is known of a place. The rest is empty, or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    /// The source file.
    pub file: String,
    /// The function, demangled.
    pub function: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1.
    pub column: u32,
}

impl Source {
    /// Whether its file is known, and is not one of the system's headers.
    pub(crate) fn is_programs_own(&self) -> bool {
        !self.file.is_empty() && !is_system_header(&self.file)
    }
}

/// Whether the file is a header or a runtime of the system's or the compiler's.
pub(super) fn is_system_header(file: &str) -> bool {
    ["/usr/include/", "/include/c++/", "/lib/clang/", "/rustc/", "flang-rt/", "libgfortran/"]
        .iter()
        .any(|folder| file.contains(folder))
}

/// The function and line in the name that clang gives a region: `__omp_offloading_ID_ID_function_lLINE`.
pub fn region(kernel: &str) -> Option<(&str, u32)> {
    let (function, line) =
        kernel.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((function, line.split('_').next()?.parse().ok()?))
}

/// A C++ symbol as it is written in the source, and any other as it is.
pub fn demangle(symbol: &str) -> String {
    // Without the prefix, a C function named `f` would be taken for the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok());
    parsed.flatten().and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.to_owned())
}

pub(super) fn readable_kernel(symbol: &str) -> String {
    if let Some((function, line)) = region(symbol) {
        return format!("{}:{line}", demangle(function));
    }
    // GCC numbers the regions of a function.
    match symbol.split_once("$_omp_fn$") {
        Some((function, number)) => format!("{}._omp_fn.{number}", demangle(function)),
        None => demangle(symbol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_named_as_in_the_source() {
        for (symbol, readable) in [
            ("__omp_offloading_fd01_2a_main_l12", "main:12"),
            (
                "__omp_offloading_fd01_2a__ZN4mesh5solveIdEEvPT__l7_1",
                "void mesh::solve<double>(double*):7",
            ),
            ("_Z4stepv$_omp_fn$2", "step()._omp_fn.2"),
            ("_Z4axpyfPf", "axpy(float, float*)"),
            ("f", "f"),
            ("_Z9short", "_Z9short"),
        ] {
            assert_eq!(readable_kernel(symbol), readable);
        }
    }
}
