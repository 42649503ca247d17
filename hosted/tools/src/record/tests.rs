//! The reader, against files that are sound, cut, damaged, and wrong under good checksums.

use super::format::kind;
use super::frames::{Body, FrameWriter};
use super::is_named;
use super::writer::Writer;
use super::*;
use outboard_core::Span;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

fn span(start: u64, len: u64) -> Span {
    Span::new(start, len).unwrap()
}

fn subject() -> Subject {
    Subject {
        platform: "cuda".into(),
        architecture: "sm_90".into(),
        device: "a device".into(),
        symbol: c"_Z1fv".into(),
        name: "f()".into(),
        number: 2,
        grid: [3, 4, 5],
        block: [6, 7, 8],
        shared_bytes: 9,
        stack_bytes: 10,
        heap_bytes: 11,
        extent: Some(span(0x1000, 0x100)),
        packed: true,
        arguments: vec![12, 13, 14],
    }
}

fn regions() -> [Region; 6] {
    let unnamed = |start, sort| Region { span: span(start, 8), sort, name: String::new() };
    [
        Region { span: span(1 << 40, PIECE as u64 + 3), sort: Sort::Device, name: String::new() },
        Region { span: span(0x1010, 16), sort: Sort::Variable, name: "x".into() },
        unnamed(2 << 40, Sort::Host),
        unnamed(3 << 40, Sort::Shared),
        unnamed(4 << 40, Sort::Foreign),
        unnamed(5 << 40, Sort::Scratch),
    ]
}

const LINK: Link = Link { address: 0x1018, value: 77 };

/// An input with every kind of frame and whatever `more` adds, and its output.
fn files(more: impl FnOnce(&mut Writer<Vec<u8>>)) -> [Vec<u8>; 2] {
    let mut input = Writer::input(Vec::new(), &subject(), b"image").unwrap();
    regions().iter().for_each(|region| input.region(region).unwrap());
    input.piece(0, PIECE as u64, b"abc").unwrap();
    input.piece(1, 0, &[1; 16]).unwrap();
    input.links(&[LINK]).unwrap();
    input.label(&Label { span: span(1 << 40, 8), name: "a[0:1]".into() }).unwrap();
    input.library(c"/lib/libm.so.6").unwrap();
    ["OMP_NUM_TEAMS", "LD_PRELOAD"].iter().for_each(|name| input.setting(name, "3").unwrap());
    input.note("a note").unwrap();
    more(&mut input);
    let (input, seal, _) = input.end().unwrap();
    let mut output = Writer::output(Vec::new(), seal).unwrap();
    output.piece(0, PIECE as u64, b"xyz").unwrap();
    [input, output.end().unwrap().0]
}

struct Folder(TempDir);

impl Folder {
    fn with(files: &[Vec<u8>; 2]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder
            .paths()
            .iter()
            .zip(files)
            .for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
        folder
    }

    fn paths(&self) -> [PathBuf; 2] {
        [INPUT, OUTPUT].map(|name| self.0.path().join(name))
    }

    fn file(&self, which: usize) -> File {
        File::options().write(true).open(&self.paths()[which]).unwrap()
    }

    fn open(&self) -> Result<(Recording, Pieces), Refusal> {
        let [input, output] = self.paths();
        let recording = Recording::open(&input, &mut drop)?;
        recording.open_output(&output, &mut drop).map(|after| (recording, after))
    }

    fn refusal(&self) -> Refusal {
        self.open().err().expect("it was not refused")
    }
}

fn reason(files: &[Vec<u8>; 2]) -> String {
    Folder::with(files).refusal().to_string()
}

/// Files that stand for those which users have, and so must never be made afresh.
fn kept(name: &str) -> [Vec<u8>; 2] {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/record").join(name);
    [INPUT, OUTPUT].map(|name| std::fs::read(folder.join(name)).unwrap())
}

/// A sample with every kind of frame, and the recording that the first release made.
fn samples() -> [[Vec<u8>; 2]; 2] {
    [files(|_| {}), kept("version-1")]
}

#[test]
fn what_is_written_is_read() {
    holds_the_sample(&Folder::with(&files(|_| {})));
}

/// A change to both the writer and the reader passes the test above, and fails this one.
#[test]
fn every_field_of_version_1_is_read_as_it_was_written() {
    holds_the_sample(&Folder::with(&kept("version-1-fields")));
}

#[test]
fn what_a_later_release_may_add_is_skipped() {
    let extend = |file: &[u8], seal: u32| {
        let mut writer = FrameWriter::new(Vec::new()).unwrap();
        for (kind, mut body) in frames_of(file) {
            if kind == kind::ANSWER {
                body = seal.to_le_bytes().into();
            }
            if ![kind::IMAGE, kind::PIECE, kind::LINKS].contains(&kind) {
                body.extend(b"later");
            }
            writer.frame(kind, &body).unwrap();
            if kind != kind::LAUNCH {
                writer.frame(1 << 31 | 99, b"later").unwrap();
            }
        }
        writer.end().unwrap()
    };
    let [input, output] = files(|_| {});
    let (input, seal) = extend(&input, 0);
    holds_the_sample(&Folder::with(&[input, extend(&output, seal).0]));
}

fn holds_the_sample(folder: &Folder) {
    let (recording, after) = folder.open().unwrap();
    assert_eq!((&recording.subject, &*recording.image), (&subject(), &b"image"[..]));
    assert_eq!((&*recording.regions, &*recording.links), (&regions()[..], &[LINK][..]));
    assert_eq!(recording.labels, [Label { span: span(1 << 40, 8), name: "a[0:1]".into() }]);
    assert_eq!(recording.notes, ["a note"]);
    assert_eq!(recording.libraries, [c"/lib/libm.so.6"]);
    assert_eq!(recording.settings, [("OMP_NUM_TEAMS", c"3".into())]);
    for (pieces, expected) in [(&recording.before, b"abc"), (&after, b"xyz")] {
        let mut bytes = [0; 3];
        assert!(!pieces.read(0, 0, &mut [0; PIECE]).unwrap());
        assert!(pieces.read(0, PIECE as u64, &mut bytes).unwrap());
        assert_eq!(&bytes, expected);
    }
    assert_eq!([0, 1].map(|region| after.has_any_of(region)), [true, false]);

    let at = std::fs::read(&folder.paths()[1]).unwrap().windows(3).position(|it| it == b"xyz");
    folder.file(1).write_at(b"X", at.unwrap() as u64).unwrap();
    assert!(matches!(after.read(0, PIECE as u64, &mut [0; 3]), Err(Refusal::Damaged(_))));
}

#[test]
fn a_file_cut_at_any_byte_is_truncated() {
    for (files, which) in samples().iter().flat_map(|files| [(files, 0), (files, 1)]) {
        let folder = Folder::with(files);
        folder.open().unwrap();
        let file = folder.file(which);
        for len in (0..files[which].len() as u64).rev() {
            file.set_len(len).unwrap();
            let refusal = folder.refusal();
            assert!(matches!(refusal, Refusal::Truncated(at) if at == len), "{len}: {refusal}");
        }
    }
}

#[test]
fn damage_to_any_byte_is_found() {
    for (files, which) in samples().iter().flat_map(|files| [(files, 0), (files, 1)]) {
        let folder = Folder::with(files);
        let file = folder.file(which);
        for (at, &byte) in (0..).zip(&files[which]) {
            // Every bit, where that is quick.
            for bit in (0..8).filter(|&bit| files[which].len() < 1000 || bit == at % 8) {
                file.write_at(&[byte ^ 1 << bit], at).unwrap();
                match folder.refusal() {
                    Refusal::Foreign => assert!(at < 8),
                    Refusal::Damaged(part) => assert!(part <= at),
                    other => panic!("byte {at}: {other}"),
                }
            }
            file.write_at(&[byte], at).unwrap();
        }
        folder.open().unwrap();
    }
}

/// The kind and body of each frame but the last.
fn frames_of(file: &[u8]) -> Vec<(u32, Vec<u8>)> {
    let mut reader = super::frames::FrameReader::new(file, file.len() as u64).unwrap();
    core::iter::from_fn(|| reader.next(|_| u64::MAX).unwrap().map(|it| (it.kind, it.body.to_vec())))
        .collect()
}

#[test]
fn no_body_under_a_good_checksum_makes_the_reader_panic() {
    let [input, output] = files(|_| {});
    let (frames, folder) = (frames_of(&input), Folder::with(&[input, output]));
    let mut opened = [0; 2];
    for (number, (_, body)) in frames.iter().enumerate() {
        let with = |at: usize, byte| [&body[..at], &[byte], &body[at + 1..]].concat();
        for changed in (0..body.len())
            .flat_map(|at| [body[..at].to_vec(), with(at, 0), with(at, 0x7f), with(at, 0xff)])
        {
            let mut writer = FrameWriter::new(File::create(&folder.paths()[0]).unwrap()).unwrap();
            for (other, (kind, body)) in frames.iter().enumerate() {
                writer.frame(*kind, if other == number { &changed } else { body }).unwrap();
            }
            writer.end().unwrap();
            match Recording::open(&folder.paths()[0], &mut drop) {
                Ok(_) => opened[0] += 1,
                Err(Refusal::Malformed(_) | Refusal::Oversized { .. }) => opened[1] += 1,
                Err(other) => panic!("frame {number}: {other}"),
            }
        }
    }
    assert!(opened.iter().all(|&count| count > 100), "{opened:?}");
}

#[test]
fn each_broken_rule_is_named() {
    let region = |start, len, sort| Body::default().u64s(&[start, len]).u32s(&[sort]).counted("");
    let piece = |key: [u32; 2], len| Body::default().u32s(&key).rest(&vec![0; len]);
    for (kind, body, why) in [
        (kind::REGION, region(0x101f, 1, 0), "two regions overlap"),
        (kind::REGION, region(0x2000, 1, 5), "a variable is outside its image"),
        (kind::REGION, region(0x2000, 1, 6), "unknown sort"),
        (kind::REGION, region(0x2000, 0, 0), "impossible"),
        (kind::REGION, region(u64::MAX, 2, 0), "impossible"),
        (
            kind::REGION,
            region(1 << 50, 1 << 40, 0),
            "bytes of memory, and the limit is 1099511627776",
        ),
        (kind::PIECE, piece([1, 0], 16), "out of order"),
        (kind::PIECE, piece([1, 1], 0), "does not fit"),
        (kind::PIECE, piece([2, 0], 16), "does not fit"),
        (kind::PIECE, piece([1, 0], 17), "does not fit"),
        (kind::LINKS, Body::default().u64s(&[0x101c, 1]), "not a word of a variable"),
        (kind::LINKS, Body::default().u64s(&[1 << 40, 1]), "not a word of a variable"),
        (kind::NOTE, Body::default().counted([0xff]), "not UTF-8"),
        (kind::LIBRARY, Body::default().counted([0]), "a zero byte"),
        (kind::IMAGE, Body::default(), "out of place"),
        (99, Body::default(), "unknown kind"),
    ] {
        let reason = reason(&files(|input| _ = input.frame(kind, &body.0).unwrap()));
        assert!(reason.contains(why), "{reason}, not {why}");
    }
}

#[test]
fn frames_and_files_cannot_be_exchanged_or_dropped() {
    let [[input, output], [other, _]] = ["b", "c"].map(|note| files(|it| it.note(note).unwrap()));
    assert_eq!(
        reason(&[other, output.clone()]),
        "it is malformed: it is the output of another input"
    );
    assert!(reason(&[output.clone(), input.clone()]).contains("does not start with a launch"));
    let (end, note) = (input.len() - 16, 16 + 5);
    assert!(reason(&[[&input[..end - note], &input[end..]].concat(), output]).contains("damaged"));
}

#[test]
fn a_later_version_and_a_huge_frame_are_refused_from_their_heads() {
    let later = FrameWriter::of_version(Vec::new(), 2).unwrap().end().unwrap().0;
    assert_eq!(
        reason(&[later, Vec::new()]),
        "it has format version 2, and this release reads only version 1"
    );
    for (kind, len, why) in [
        (kind::LAUNCH, (1 << 20) + 1, "oversized"),
        (kind::IMAGE, u32::MAX, "oversized"),
        (kind::IMAGE, 1 << 30, "truncated"),
    ] {
        let mut file = Vec::new();
        FrameWriter::new(&mut file)
            .unwrap()
            .head([kind, len, 0].map(u32::to_le_bytes).as_flattened())
            .unwrap();
        file.write_all(&[0; 100]).unwrap();
        assert!(reason(&[file, Vec::new()]).contains(why));
    }
    let mut writer = Writer::input(Vec::new(), &subject(), b"image").unwrap();
    assert!(matches!(writer.note(&"x".repeat(1 << 20)), Err(Refusal::Oversized { .. })));
}

#[test]
fn a_name_picks_whole_words_and_numbers() {
    let names = ["mesh::solve(int):120", "__omp_offloading_1_2__ZN4mesh5solveEi_l120"];
    for wanted in ["solve", "mesh::solve", ":120", "solve(int):120", "l120", names[1]] {
        assert!(is_named(wanted, names), "{wanted}");
    }
    for wanted in ["solv", "esh", "solve(int):12", "l12", "main"] {
        assert!(!is_named(wanted, names), "{wanted}");
    }
}
