//! Lets the device keep the order of `nowait` regions that depend on each other.
//!
//! libomp starts a task only when the tasks that it depends on have completed. For a row of small
//! regions that means a wait for the device, and a hand-over between threads, after each one.
//!
//! A *chain* is a row of target tasks that one task creates one after another, with the same `depend`
//! clauses, of which one is `out` or `inout`. Its members run strictly in turn, and any later task that
//! depends on one of them depends on the last. So libomp is told only of the first, the *head*. That
//! runs the code of all members, queues each kernel behind the one before, and completes when the last
//! has ended. No task completes before its work has, so no host task or `taskwait` can tell.
//!
//! | File | Job |
//! |---|---|
//! | `creation` | Sees the program's calls that create tasks, and gathers the chains |
//! | `head` | Runs a chain |

mod creation;
mod head;

pub(super) use creation::{interrupt, library_added, library_removed};
pub(super) use head::place;
