//! The host memory that the host should not rely on, which `host_view` watches.

use super::findings::{Act, Finding, Key};
use super::runs::{BlockKey, Run};
use super::shadow::Shadow;
use memmap2::MmapMut;
use outboard_core::Span;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Whether the host's reads can be seen at all.
pub(super) fn can_watch() -> bool {
    cfg!(target_arch = "x86_64") && outboard_engine::settings().check_forks
}

/// The host memory that is to be watched for one device.
#[derive(Default)]
pub(super) struct HostView {
    /// The mappings that a kernel may have changed since they were last copied whole, each with the
    /// last such kernel.
    pub(super) changed: BTreeMap<u64, Arc<Run>>,
    /// Oldest first.
    pub(super) left: Vec<Left>,
}

/// Host memory that a copy back or an unmapping has left with doubtful bytes.
pub(super) struct Left {
    pub(super) block: BlockKey,
    pub(super) host: Span,
    pub(super) remains: Remains,
    /// What to report if the watch ends without having seen a read.
    pub(super) fallback: Option<Finding>,
    /// No copy has missed any of what the host has done since.
    pub(super) is_followed: bool,
    /// The present call has left it.
    pub(super) is_new: bool,
}

impl Left {
    /// Unwritten bytes that the host is known not to have read are no mistake.
    pub(super) fn end(self) -> Option<Finding> {
        self.fallback
            .filter(|_| !self.is_followed || matches!(self.remains, Remains::Dropped { .. }))
    }
}

pub(super) enum Remains {
    /// A download has put the pattern of `source` there. `downloads` words the finding.
    Unwritten { source: BlockKey, extent: Option<Span>, act: Act, may_be_fields: bool },
    /// The device copy had other `bytes` when it was dropped. `excusable` is a deferred warning.
    Dropped { bytes: Arc<MmapMut>, shadow: Box<Shadow>, last: Arc<Run>, excusable: Option<Key> },
}
