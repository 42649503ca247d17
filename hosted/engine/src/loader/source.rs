//! Source text, compiled through the cache by the vendor's compiler.

use super::cache;
use crate::device::Device;
use crate::report::indented;
use crate::settings::path_setting;
use core::ffi::CStr;
use outboard_backend::Compiler;
use outboard_process::calls::with_deep_stack;
use std::ffi::CString;

/// Why source text was not compiled.
#[derive(Debug)]
pub enum SourceError {
    /// There is no compiler for the device on this machine.
    NoCompiler(String),
    /// The compiler refused the text or the options, and said this.
    Refused(String),
}

/// An image for the device. The compiler's warnings go to the log.
pub fn compile(
    device: &Device,
    source: &CStr,
    options: &[CString],
) -> Result<Vec<u8>, SourceError> {
    let toolkits: Vec<_> =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(path_setting).collect();
    with_deep_stack(|| {
        let compiler = device.backend().compiler(&toolkits).map_err(|why| {
            SourceError::NoCompiler(format!("cannot compile for {}: {why}", device.name()))
        })?;
        through_cache(compiler, device.architecture(), source, options)
    })
}

fn through_cache(
    compiler: &dyn Compiler,
    architecture: &str,
    source: &CStr,
    options: &[CString],
) -> Result<Vec<u8>, SourceError> {
    let mut inputs = vec![source.to_bytes()];
    inputs.extend(options.iter().map(|option| option.to_bytes()));
    let entry = (!compiler.reads_files(source, options))
        .then(|| Some(cache::Entry::find(&inputs, architecture)?.made_by(compiler.identity())))
        .flatten();
    if let Some(cached) = entry.as_ref().and_then(cache::Entry::read) {
        return Ok(cached);
    }
    let (name, mut log) = (compiler.identity(), String::new());
    let image = compiler.compile(source, options, architecture, &mut log).map_err(|why| {
        let log = indented(&log);
        SourceError::Refused(format!("{name} failed for {architecture}: {why}\n    {log}"))
    })?;
    if !log.trim().is_empty() {
        log::warn!("{name}: {}", indented(&log));
    }
    entry.inspect(|entry| entry.write(&image));
    Ok(image)
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

    /// Each image is one byte, which counts the compilations.
    struct Counting(&'static str, &'static AtomicU8);

    impl Compiler for Counting {
        fn identity(&self) -> &str {
            self.0
        }

        fn reads_files(&self, source: &CStr, _: &[CString]) -> bool {
            source == c"header"
        }

        fn compile(
            &self,
            source: &CStr,
            _: &[CString],
            _: &str,
            log: &mut String,
        ) -> Result<Vec<u8>, String> {
            if source == c"bad" {
                log.push_str("line 1: bad");
                return Err("refused".to_owned());
            }
            Ok(vec![self.1.fetch_add(1, Relaxed)])
        }
    }

    #[test]
    fn an_image_is_reused_only_for_the_same_inputs() {
        // A process reads its settings once, so the test runs in one that has a cache of its own.
        const IN_CHILD: &str = "TEST_HAS_OWN_CACHE";
        if std::env::var_os(IN_CHILD).is_none() {
            let (folder, test) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
            let mut again = std::process::Command::new(test);
            again.arg("an_image_is_reused").env(IN_CHILD, "1");
            let said = again
                .env("OUTBOARD_JIT_CACHE", folder.path().join("cache"))
                .output()
                .unwrap()
                .stdout;
            let said = String::from_utf8_lossy(&said);
            return assert!(said.contains("ok. 1 passed"), "{said}");
        }
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let compile = |(compiler, architecture, source, option): (_, _, _, &CStr)| {
            through_cache(&Counting(compiler, &COUNT), architecture, source, &[option.to_owned()])
        };
        let inputs = [
            ("old", "small", c"one", c"-a"),
            ("new", "small", c"one", c"-a"),
            ("old", "large", c"one", c"-a"),
            ("old", "small", c"two", c"-a"),
            ("old", "small", c"one", c"-b"),
            ("old", "small", c"header", c"-a"),
        ];
        assert_eq!(inputs.map(|it| compile(it).unwrap()[0]), [0, 1, 2, 3, 4, 5]);
        assert_eq!(inputs.map(|it| compile(it).unwrap()[0]), [0, 1, 2, 3, 4, 6]);
        let refused = compile(("old", "small", c"bad", c""));
        assert!(
            matches!(refused, Err(SourceError::Refused(said)) if said.ends_with("line 1: bad"))
        );
    }
}
