//! A B+ tree from addresses to record ids.
//!
//! Each key of an inner node is exactly the smallest key in that child's subtree. So a search for
//! the greatest key at or below an address goes straight down and never visits a sibling.

use crate::lists::{Arena, Empty, FewArena, Full, Id, Storage};

const WIDTH: usize = 16;
/// A node with fewer keys is merged with a sibling, or takes one of its keys.
const LEAST: usize = WIDTH / 4;
/// Enough for 2^32 keys in nodes of `LEAST`.
const MAX_HEIGHT: usize = 18;

struct Node {
    /// Sorted. Unused keys are `u64::MAX`, so that a search need not look at `len`.
    keys: [u64; WIDTH],
    ids: [Id; WIDTH],
    len: usize,
}

impl Node {
    const EMPTY: Self = Self { keys: [u64::MAX; WIDTH], ids: [Id::NONE; WIDTH], len: 0 };

    /// How many keys are not above `key`. Two rounds of independent comparisons, with no branch.
    #[inline]
    fn rank(&self, key: u64) -> usize {
        let below = |at: usize| usize::from(self.keys[at % WIDTH] <= key);
        let group = 4 * (below(4) + below(8) + below(12));
        (group + below(group) + below(group + 1) + below(group + 2) + below(group + 3))
            .min(self.len)
    }

    fn entry(&self, at: usize) -> (u64, Id) {
        (self.keys[at % WIDTH], self.ids[at % WIDTH])
    }

    fn put(&mut self, at: usize, (key, id): (u64, Id)) {
        (self.keys[at % WIDTH], self.ids[at % WIDTH]) = (key, id);
    }

    #[inline]
    fn insert(&mut self, at: usize, entry: (u64, Id)) {
        for from in (at..self.len.min(WIDTH - 1)).rev() {
            self.put(from + 1, self.entry(from));
        }
        self.put(at, entry);
        self.len += 1;
    }

    #[inline]
    fn remove(&mut self, at: usize) -> (u64, Id) {
        let entry = self.entry(at);
        for from in at + 1..self.len.min(WIDTH) {
            self.put(from - 1, self.entry(from));
        }
        self.len -= 1;
        self.put(self.len, (u64::MAX, Id::NONE));
        entry
    }

    /// Moves the entries from `at` on to the end of `other`.
    fn move_tail(&mut self, at: usize, other: &mut Self) {
        for from in at..self.len {
            other.insert(other.len, self.entry(from));
            self.put(from, (u64::MAX, Id::NONE));
        }
        self.len = at;
    }
}

/// The nodes from a leaf (level 0) up to the root, each with the rank of the key sought.
type Path = [(Id, usize); MAX_HEIGHT];

// Small fields come first. With fixed storage `nodes` is large, and instructions with short offsets
// could not reach fields after it.
#[repr(C)]
pub(super) struct Index<S: Storage> {
    /// While `height` is 0 there is no node, and this names none.
    root: Id,
    height: usize,
    nodes: FewArena<Node, S>,
}

impl<S: Storage> Empty for Index<S> {
    const EMPTY: Self = Self { nodes: Arena::new(), root: Id(0), height: 0 };
}

impl<S: Storage> Index<S> {
    pub(super) fn clear(&mut self) {
        self.nodes.clear();
        self.height = 0;
    }

    /// The id under the greatest key that is not above `key`.
    #[inline]
    pub(super) fn floor(&self, key: u64) -> Option<Id> {
        let (_, leaf, at) = self.leaf(key)?;
        Some(leaf.entry(at).1)
    }

    /// The leaf that holds the greatest key not above `key`, and that key's place in it.
    #[inline]
    fn leaf(&self, key: u64) -> Option<(Id, &Node, usize)> {
        let (mut id, mut below) = (self.root, self.height);
        loop {
            let node = self.nodes.get(id)?;
            let at = node.rank(key).checked_sub(1)?;
            below -= 1;
            if below == 0 {
                return Some((id, node, at));
            }
            id = node.entry(at).1;
        }
    }

    /// The id under the least key above `key`.
    pub(super) fn above(&self, key: u64) -> Option<Id> {
        let path = self.path(key)?;
        let next = path.iter().take(self.height).find_map(|&(id, rank)| {
            self.nodes.get(id).filter(|node| rank < node.len).map(|node| node.entry(rank).0)
        });
        self.floor(next?)
    }

    fn path(&self, key: u64) -> Option<Path> {
        let mut path = [(Id::NONE, 0); MAX_HEIGHT];
        let mut id = self.root;
        for step in path.get_mut(..self.height)?.iter_mut().rev() {
            let node = self.nodes.get(id)?;
            *step = (id, node.rank(key));
            id = node.entry(step.1.saturating_sub(1)).1;
        }
        Some(path)
    }

    /// Adds a key that is not yet there. A refusal changes nothing.
    #[inline]
    pub(super) fn insert(&mut self, key: u64, id: Id) -> Result<(), Full> {
        // Usually only a leaf changes.
        let Some((leaf, _, at)) = self.leaf(key).filter(|(_, leaf, _)| leaf.len < WIDTH) else {
            return self.insert_and_split(key, id);
        };
        self.nodes.get_mut(leaf).map(|leaf| leaf.insert(at + 1, (key, id))).ok_or(Full)
    }

    fn insert_and_split(&mut self, key: u64, id: Id) -> Result<(), Full> {
        if self.height == 0 {
            (self.root, self.height) = (self.nodes.insert(Node::EMPTY)?, 1);
        }
        let path = self.path(key).ok_or(Full)?;
        let path = path.get(..self.height).ok_or(Full)?;
        let is_full = |step: &&(Id, usize)| self.nodes.get(step.0).is_some_and(|n| n.len == WIDTH);
        let splits = path.iter().take_while(is_full).count();
        self.nodes.reserve(splits + usize::from(splits == self.height))?;
        self.insert_along(path, (key, id)).ok_or(Full)
    }

    fn insert_along(&mut self, path: &[(Id, usize)], entry: (u64, Id)) -> Option<()> {
        let mut carried = Some(entry);
        for (level, &(id, rank)) in path.iter().enumerate() {
            let node = self.nodes.get_mut(id)?;
            let mut at = rank;
            if level > 0 && rank == 0 {
                (node.keys[0], at) = (entry.0, 1);
            }
            let Some(adding) = carried.take() else { continue };
            if node.len < WIDTH {
                node.insert(at, adding);
                continue;
            }
            // Addresses often arrive in rising order; an uneven split then leaves fuller nodes.
            let keep = if at == WIDTH { WIDTH - LEAST } else { WIDTH / 2 };
            let mut right = Node::EMPTY;
            node.move_tail(keep, &mut right);
            if at <= keep {
                node.insert(at, adding)
            } else {
                right.insert(at - keep, adding)
            }
            carried = Some((right.keys[0], self.nodes.insert(right).ok()?));
        }
        if let Some(right) = carried {
            let mut root = Node::EMPTY;
            root.insert(0, (self.nodes.get(self.root)?.keys[0], self.root));
            root.insert(1, right);
            self.root = self.nodes.insert(root).ok()?;
            self.height += 1;
        }
        Some(())
    }

    /// Removes a key that is there.
    #[inline]
    pub(super) fn remove(&mut self, key: u64) -> Option<()> {
        let (id, leaf, at) = self.leaf(key)?;
        if self.height > 1 && (at == 0 || leaf.len <= LEAST) {
            return self.remove_and_merge(key);
        }
        self.nodes.get_mut(id).map(|leaf| _ = leaf.remove(at))
    }

    fn remove_and_merge(&mut self, key: u64) -> Option<()> {
        let path = self.path(key)?;
        let (mut child, rank) = path[0];
        self.nodes.get_mut(child)?.remove(rank.checked_sub(1)?);
        for &(parent, rank) in path.get(1..self.height)? {
            let at = rank.checked_sub(1)?;
            let node = self.nodes.get(child)?;
            let (least, len) = (node.keys[0], node.len);
            self.nodes.get_mut(parent)?.put(at, (least, child));
            if len < LEAST {
                self.rebalance(parent, at.saturating_sub(1))?;
            }
            child = parent;
        }
        let root = self.nodes.get(self.root)?;
        if root.len == 1 {
            let only = root.ids[0];
            self.nodes.remove(core::mem::replace(&mut self.root, only));
            self.height -= 1;
        }
        Some(())
    }

    /// Merges the children `at` and `at + 1`, or moves one entry to the shorter of them.
    fn rebalance(&mut self, parent: Id, at: usize) -> Option<()> {
        let above = self.nodes.get(parent)?;
        let (left_id, right_id) = (above.entry(at).1, above.entry(at + 1).1);
        let mut right = core::mem::replace(self.nodes.get_mut(right_id)?, Node::EMPTY);
        let left = self.nodes.get_mut(left_id)?;
        if left.len + right.len <= WIDTH - LEAST {
            right.move_tail(0, left);
            self.nodes.remove(right_id);
            self.nodes.get_mut(parent)?.remove(at + 1);
            return Some(());
        }
        if left.len < right.len {
            left.insert(left.len, right.remove(0));
        } else {
            right.insert(0, left.remove(left.len - 1));
        }
        self.nodes.get_mut(parent)?.put(at + 1, (right.keys[0], right_id));
        *self.nodes.get_mut(right_id)? = right;
        Some(())
    }
}

#[cfg(test)]
impl<S: Storage> Index<S> {
    /// Panics unless the tree is in shape and has lost no node. Returns how many keys it has.
    pub(super) fn check(&self) -> usize {
        let mut level = std::vec::Vec::from_iter(self.nodes.get(self.root));
        let mut nodes = 0;
        for depth in 1..=self.height {
            nodes += level.len();
            let least = if depth > 1 { LEAST } else { 2 * usize::from(self.height > 1) };
            assert!(level.iter().all(|node| (least..=WIDTH).contains(&node.len)));
            if depth < self.height {
                let entries = level.iter().flat_map(|node| (0..node.len).map(|at| node.entry(at)));
                let child = |(key, id)| self.nodes.get(id).filter(|it| it.keys[0] == key).unwrap();
                level = entries.map(child).collect();
            }
        }
        assert_eq!(nodes, self.nodes.len());
        level.iter().map(|leaf| leaf.len).sum()
    }
}
