//! A shorter start for OpenMP kernels that call no function.
//!
//! GCC starts every OpenMP kernel through its device library, which sets up a pool of eight threads
//! and takes it down again. That takes longer than the launch itself. A region that calls no function
//! can start no team or thread, and cannot ask about them. So we give it an entry that runs it on one
//! warp, and that can take its arguments as parameters, with no upload.

use memchr::{memchr, memmem};
use std::borrow::Cow;
use std::ops::Range;

/// The most argument words that such a kernel takes as parameters.
pub(super) const MOST_WORDS: usize = 16;
pub(super) const ENTRY: &str = include_str!("leaf_entry.ptx");

/// A kernel that calls no function.
pub(super) struct Leaf<'a> {
    pub(super) name: &'a str,
    /// The index of its object, and where GCC's entry is in that.
    object: usize,
    entry: Range<usize>,
}

/// Where the first block in braces lies, from `start` on.
fn block(ptx: &[u8], start: usize) -> Option<Range<usize>> {
    let (start, mut depth) = (start + memchr(b'{', &ptx[start..])?, 0);
    let len = memchr::memchr2_iter(b'{', b'}', &ptx[start..]).find(|&at| {
        depth += if ptx[start + at] == b'{' { 1 } else { -1 };
        depth == 0
    })?;
    Some(start..start + len + 1)
}

/// The kernel whose entry starts at `start`, if it is a leaf. Text in a form that we do not know is
/// never taken for one.
fn leaf_at(object: usize, ptx: &[u8], start: usize) -> Option<Leaf<'_>> {
    let has = |range: &Range<usize>, text: &str| {
        memmem::find(&ptx[range.clone()], text.as_bytes()).is_some()
    };
    let entry = block(ptx, start)?;
    let name = str::from_utf8(&ptx[start..entry.start])
        .ok()?
        .strip_prefix(".visible .entry ")?
        .strip_suffix(" (.param .u64 %arg, .param .u64 %stack, .param .u64 %sz)\n")?;
    // The region's own code follows the entry. Only inline assembly can read the block's size.
    let body = block(ptx, entry.end)?;
    let is_leaf = has(&entry, "gomp_nvptx_main")
        && ptx[..body.start]
            .ends_with(format!(".func {name}$impl (.param .u64 %in_ar0)\n").as_bytes())
        && !has(&body, "call")
        && !has(&body, "%ntid");
    is_leaf.then_some(Leaf { name, object, entry: start..entry.end })
}

/// The leaves in an image's objects, in the order of the text.
pub(super) fn find<'a>(objects: &[&'a [u8]]) -> Vec<Leaf<'a>> {
    let in_object = |(object, &ptx): (usize, &&'a [u8])| {
        memmem::find_iter(ptx, ".visible .entry ").filter_map(move |at| leaf_at(object, ptx, at))
    };
    objects.iter().enumerate().flat_map(in_object).collect()
}

/// Returns the objects with our entry for each of their leaves.
pub(super) fn replace_entries<'a>(objects: &[&'a [u8]], leaves: &[Leaf<'_>]) -> Vec<Cow<'a, [u8]>> {
    let each = |line: fn(usize) -> String| (0..MOST_WORDS).map(line).collect::<String>();
    let copy =
        |at| format!("ld.param.u64 %word, [%word{at}]; st.local.u64 [%words+{}], %word;\n", 8 * at);
    let entry = ENTRY
        .replace(" PARAMETERS", &each(|at| format!(", .param .u64 %word{at}")))
        .replace("COUNT", &MOST_WORDS.to_string())
        .replace("COPIES", &each(copy));
    let mut objects: Vec<_> = objects.iter().copied().map(Cow::Borrowed).collect();
    // Backwards, so that the places of the others stay as they are.
    for leaf in leaves.iter().rev() {
        let ours = entry.replace("KERNEL", leaf.name).into_bytes();
        objects[leaf.object].to_mut().splice(leaf.entry.clone(), ours);
    }
    objects
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(name: &str, body: &str) -> String {
        format!(
            ".visible .entry {name} (.param .u64 %arg, .param .u64 %stack, .param .u64 %sz)\n\
             {{\n{{\ncall.uni gomp_nvptx_main;\n}}\nret.uni;\n}}\n\
             .func {name}$impl (.param .u64 %in_ar0)\n{{\n{body}\n}}\n"
        )
    }

    #[test]
    fn only_a_whole_kernel_that_calls_nothing_gets_our_entry() {
        let others =
            kernel("calling", "{ mov; }\n{\ncall f;\n}") + &kernel("asking", "mov %ntid.y;");
        let first = kernel("one", "ret;") + &others + &kernel("two", "{ mov; }");
        let cut = kernel("cut", "{ mov;");
        let objects =
            [cut.as_bytes(), first.as_bytes(), b".visible .entry acc (.param .u64 a)\n{}"];
        let leaves = find(&objects);
        assert_eq!(leaves.iter().map(|leaf| leaf.name).collect::<Vec<_>>(), ["one", "two"]);

        let replaced = replace_entries(&objects, &leaves);
        assert_eq!([&*replaced[0], &*replaced[2]], [objects[0], objects[2]]);
        let text = str::from_utf8(&replaced[1]).unwrap();
        assert!(text.contains(&others) && text.matches("gomp_nvptx_main").count() == 2);
        assert!(text.contains("call.uni one$impl,") && text.contains("call.uni two$impl,"));
    }
}
