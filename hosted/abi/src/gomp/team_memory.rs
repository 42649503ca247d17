//! Keeps OpenMP's teams off the device's heap.
//!
//! In every team, GCC's device library allocates the record of a parallel region with `malloc`. The
//! device serves those calls one at a time, which is most of a short kernel's time. The record never
//! leaves its team, so we link in an allocator that keeps it in the team's shared memory.

use memchr::memmem;
use std::borrow::Cow;

/// The allocator, as an object for the driver's linker.
pub(super) const ALLOCATOR: &[u8] = concat!(include_str!("team_memory.ptx"), "\0").as_bytes();

fn renamed(ptx: &[u8], name: &str, to: &str) -> Vec<u8> {
    let continues = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%".contains(byte);
    let (mut result, mut done) = (Vec::with_capacity(ptx.len()), 0);
    for start in memmem::find_iter(ptx, name) {
        let end = start + name.len();
        if !ptx[..start].last().is_some_and(continues) && !ptx.get(end).is_some_and(continues) {
            result.extend_from_slice(&ptx[done..start]);
            result.extend_from_slice(to.as_bytes());
            done = end;
        }
    }
    result.extend_from_slice(&ptx[done..]);
    result
}

/// Returns the objects with the allocator linked in, or unchanged if they start no teams.
///
/// Only the object that creates teams allocates through it. But every `free` passes through it,
/// because other objects may free that memory.
pub(super) fn link_in<'a>(objects: &[&'a [u8]]) -> Vec<Cow<'a, [u8]>> {
    let defining = |function: &str| {
        let heading = format!("// BEGIN GLOBAL FUNCTION DEF: {function}\n");
        objects.iter().position(|object| memmem::find(object, heading.as_bytes()).is_some())
    };
    let mut linked: Vec<_> = objects.iter().copied().map(Cow::Borrowed).collect();
    let functions = ["gomp_new_team", "gomp_nvptx_main", "gomp_malloc", "__nvptx_free"];
    if let [Some(teams), Some(entry), Some(malloc), Some(free)] = functions.map(defining)
        && teams == entry
        && teams != malloc
        && teams != free
    {
        linked[teams] = renamed(objects[teams], "gomp_malloc", "__outboard_team_malloc").into();
        linked[free] = renamed(objects[free], "__nvptx_free", "__outboard_heap_free").into();
        linked.push(ALLOCATOR.into());
    }
    linked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_change_and_only_in_a_whole_library() {
        let heading = |name| format!("// BEGIN GLOBAL FUNCTION DEF: {name}\n");
        let calls = "call gomp_malloc,(x); call gomp_malloc_cleared; my$gomp_malloc; __nvptx_free";
        let teams = heading("gomp_new_team") + &heading("gomp_nvptx_main") + calls;
        let objects = [teams, heading("gomp_malloc") + calls, heading("__nvptx_free")];
        let objects = objects.each_ref().map(String::as_bytes);
        let linked = link_in(&objects);
        let wanted = calls.replacen("gomp_malloc", "__outboard_team_malloc", 1);
        assert!(linked[0].ends_with(wanted.as_bytes()));
        assert_eq!(
            linked[1..],
            [objects[1], heading("__outboard_heap_free").as_bytes(), ALLOCATOR]
        );
        assert_eq!(link_in(&objects[..2]), objects[..2]);
    }
}
