//! `outboard info PROGRAM`: what a program needs, and whether this machine will serve it.

mod files;

use anyhow::{Context, Result};
use files::{Binary, Listing, TooOld};
use outboard_backend::{Format, machine};
use outboard_core::driver::Capabilities;
use outboard_engine::llvm_releases::{LIBOFFLOAD, LIBOMPTARGET, LlvmRelease, major_of};
use outboard_engine::report::printable;
use outboard_engine::{Image, ImageError, backends, discovery, gcc_releases, loader};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub(crate) struct Report {
    program: String,
    parts: Vec<Part>,
    /// Empty if its offloading will run on Outboard.
    why_not: Vec<String>,
    pub(crate) is_served: bool,
}

/// One file's use of one runtime.
#[derive(Serialize)]
struct Part {
    file: String,
    interface: &'static str,
    runtime: String,
    /// The major version of LLVM or GCC, if the file shows it.
    version: Option<u32>,
    images: Vec<Held>,
}

#[derive(PartialEq, Serialize)]
struct Held {
    architecture: String,
    /// The first device that runs it.
    device: Option<&'static str>,
    why_not: Option<String>,
}

fn device_for(image: &Image<'_>, needs_unified_memory: bool) -> Result<&'static str, String> {
    let backend = image.backend().ok_or("Outboard has no driver for it")?;
    let devices = discovery::devices(backend)?;
    let device = devices.iter().find(|device| image.fit(device).is_some()).ok_or_else(|| {
        let mut found: Vec<_> = devices.iter().map(|device| device.architecture()).collect();
        found.dedup();
        format!("the devices here are {}", found.join(" and "))
    })?;
    if needs_unified_memory && !device.info().has(Capabilities::PAGEABLE_ACCESS) {
        return Err(format!(
            "{} cannot reach pageable host memory, which `requires unified_shared_memory` needs",
            device.name()
        ));
    }
    if image.format == Format::Bitcode {
        loader::check_compiler().map_err(|why| why.to_string())?;
    }
    Ok(device.name())
}

fn held(images: Vec<Result<Image<'_>, ImageError>>, needs_unified_memory: bool) -> Vec<Held> {
    let mut all = Vec::new();
    for image in images {
        let (architecture, device) = match image {
            Ok(image) => (
                printable(&image.architecture).into_owned(),
                device_for(&image, needs_unified_memory),
            ),
            Err(error) => ("an unknown device".into(), Err(error.to_string())),
        };
        let one =
            Held { architecture, device: device.as_ref().ok().copied(), why_not: device.err() };
        if !all.contains(&one) {
            all.push(one);
        }
    }
    all
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

type Libraries = [(String, Option<PathBuf>)];

impl Report {
    pub(crate) fn of(name: &OsStr) -> Result<Self> {
        let program = files::locate(name);
        let cannot = || format!("cannot read {}", shown(&program));
        let bytes = files::map(&program).with_context(cannot)?;
        let binary = Binary::parse(&bytes).with_context(cannot)?;
        let mut report = Self {
            program: shown(&program),
            parts: Vec::new(),
            why_not: Vec::new(),
            is_served: false,
        };
        if binary.machine() != machine::HOST {
            report.why_not.push(format!("it is not built for {}", std::env::consts::ARCH));
        }
        let Listing { libraries, too_old } = files::listing(&program)?;
        let mut loaded = vec![std::path::absolute(&program)?];
        report.add(&program, &binary, &libraries);
        let mut wanted: Vec<String> = binary.needed().into_iter().map(String::from).collect();
        let mut seen = BTreeSet::new();
        while let Some(name) = wanted.pop() {
            // Ours takes the place of these, so neither they nor their own libraries need be there.
            let is_replaced = name.starts_with(LIBOMPTARGET) || name.starts_with(LIBOFFLOAD);
            let listed = libraries.iter().find(|it| it.0 == name).filter(|_| !is_replaced);
            match listed.filter(|_| seen.insert(name.clone())) {
                None => {}
                Some((_, None)) => {
                    report.why_not.push(format!("the loader does not find {}", printable(&name)))
                }
                Some((_, Some(path))) => {
                    let cannot = || format!("cannot read {}", shown(path));
                    let bytes = files::map(path).with_context(cannot)?;
                    let library = Binary::parse(&bytes).with_context(cannot)?;
                    report.add(path, &library, &libraries);
                    loaded.push(path.clone());
                    wanted.extend(library.needed().into_iter().map(String::from));
                }
            }
        }
        for TooOld { library, version, needed_by } in too_old {
            if loaded.contains(&library) && loaded.contains(&needed_by) {
                let (file, version, library) =
                    (shown(&needed_by), printable(&version), shown(&library));
                report
                    .why_not
                    .push(format!("{file} needs {version}, which {library} is too old for"));
            }
        }
        if report.parts.is_empty() {
            report.why_not.push("neither it nor the libraries that it is linked with offload anything; name a library that it opens later to see that".into());
        }
        report.is_served = report.why_not.is_empty();
        Ok(report)
    }

    fn add(&mut self, path: &Path, binary: &Binary<'_>, libraries: &Libraries) {
        let (file, needed) = (shown(path), binary.needed());
        let linked = |start: &str| needed.iter().find(|name| name.starts_with(start)).copied();
        let mut push = |interface,
                        runtime: &str,
                        version,
                        images: Option<Vec<Held>>,
                        refusal: Option<String>| {
            let lacks_device =
                images.as_ref().filter(|all| all.iter().all(|it| it.device.is_none()));
            let lacks = lacks_device.map(|all| match all.is_empty() {
                true => "has no device image, so its regions would run on the host",
                false => "has no image for a device here, so its regions would run on the host",
            });
            self.why_not
                .extend(refusal.or(lacks.map(String::from)).map(|why| format!("{file} {why}")));
            let (runtime, images) = (printable(runtime).into_owned(), images.unwrap_or_default());
            self.parts.push(Part { file: file.clone(), interface, runtime, version, images });
        };
        let refusal = |version: Option<u32>, what: &str, is_served: fn(&LlvmRelease) -> bool| {
            let major = version.filter(|&major| {
                LlvmRelease::find(|it| it.major == major && is_served(it)).is_none()
            })?;
            Some(format!(
                "needs {what} {major}, and Outboard serves {}",
                LlvmRelease::describe(is_served)?
            ))
        };
        let version_in = |name: Option<&str>| major_of(name?.split_once(".so.")?.1);
        let ours = linked("liboutboard.").unwrap_or("the one that the process has");

        if binary.calls("__tgt_register_lib") {
            let (runtime, images) = (linked("libomptarget."), binary.clang_images());
            let version = version_in(runtime);
            let refusal = refusal(version, "libomptarget", |it| it.openmp_is_served);
            let is_short =
                LlvmRelease::find(|it| Some(it.major) == version && it.has_short_entries);
            let needs_unified_memory = binary.requires_unified_memory(is_short.is_some());
            push(
                "OpenMP by clang or flang",
                runtime.unwrap_or(ours),
                version,
                Some(held(images, needs_unified_memory)),
                refusal,
            );
        }
        if binary.calls("olInit") {
            let (runtime, version) = (linked(LIBOFFLOAD), version_in(linked(LIBOFFLOAD)));
            let has_device = backends::all().iter().any(|&it| discovery::devices(it).is_ok());
            let refusal = refusal(version, "liboffload", |it| it.liboffload_is_served)
                .or((!has_device).then(|| "would find no device here".into()));
            push("liboffload", runtime.unwrap_or(ours), version, None, refusal);
        }
        let starts = ["GOMP_offload_register_ver", "GOMP_target_ext", "GOACC_parallel_keyed"];
        if let Some(runtime) =
            linked("libgomp").filter(|_| starts.iter().any(|it| binary.calls(it)))
        {
            let version = binary.gcc_version();
            let libgomp =
                libraries.iter().find(|(name, _)| name == runtime).and_then(|it| it.1.as_deref());
            let is_bare = |path: &&Path| {
                files::map(path).is_ok_and(|it| {
                    memchr::memmem::find(&it, gcc_releases::FIRST_LOOK_UP).is_none()
                })
            };
            let (first, last) = (gcc_releases::SERVED.start(), gcc_releases::SERVED.end());
            let refusal = libgomp
                .filter(is_bare)
                .map(|it| format!("would load {}, which was built without offloading", shown(it)));
            // An older compiler's program runs on whichever libgomp is here, but a newer one's needs its own.
            let too_new = version.filter(|version| version > last).map(|version| {
                format!("needs libgomp {version}, and Outboard serves {first} to {last}")
            });
            push(
                "OpenMP or OpenACC by GCC",
                runtime,
                version,
                Some(held(binary.gcc_images(), false)),
                refusal.or(too_new),
            );
        }
    }

    pub(crate) fn text(&self) -> String {
        let mut lines = Vec::new();
        for Part { file, interface, runtime, version, images } in &self.parts {
            let version = version.map(|major| format!(" {major}")).unwrap_or_default();
            lines.push(format!("{file}: {interface}{version}\n  runtime: {runtime}\n"));
            lines.extend(images.iter().map(
                |Held { architecture, device, why_not }| match device {
                    Some(device) => format!("  image for {architecture}: runs on {device}\n"),
                    None => format!(
                        "  image for {architecture}: no device: {}\n",
                        why_not.as_deref().unwrap_or_default()
                    ),
                },
            ));
        }
        let verdict = if self.is_served { "will" } else { "will not" };
        lines.push(format!(
            "Outboard {verdict} serve {} on this machine{}\n",
            self.program,
            if self.is_served { "." } else { ":" }
        ));
        lines.extend(self.why_not.iter().map(|why| format!("  {why}\n")));
        lines.concat()
    }
}
