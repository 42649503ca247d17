#!/usr/bin/env python3
"""Fails if the modules of a crate import each other in a cycle. Usage: tests/cycles.py SRC...

Cargo forbids cycles between crates, but not between modules. Siblings are compared: what any file
under `a/` takes from any file under `b/` is an import of `b` by `a`. A name counts as coming from
the module that defines it, not from one that re-exports it.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]
USE = re.compile(r"\buse ([^;]+);")


def leaves(tree: str) -> Iterator[str]:
    """The paths of a `use` tree: `a::{b, c::d as e}` gives `a::b` and `a::c::d`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield prefix.split(" as ")[0]
        return
    depth = start = 0
    for index, character in enumerate(rest):
        depth += (character == "{") - (character == "}")
        if depth < 0 or (depth == 0 and character == ","):
            yield from (prefix + leaf for leaf in leaves(rest[start:index]) if leaf)
            start = index + 1


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file
        self.imports = {module: list(self.named_in(module)) for module in self.files}
        self.aliases = {
            module + name[-1:]: name for module, names in self.imports.items() for name in names
        }

    def named_in(self, module: Name) -> Iterator[Name]:
        """What a module names of its own crate, as paths from the root. Its tests do not count."""
        text = self.files[module].read_text().split("#[cfg(test)]\nmod tests {")[0]
        text = re.sub(r"//.*", "", text)
        paths = [leaf for tree in USE.findall(text) for leaf in leaves(tree)]
        for path in paths + re.findall(r"(?<![\w:$])(?:crate|super)(?:::\w+)+", USE.sub("", text)):
            parts = tuple(part for part in path.split("::") if part != "self")
            if parts[0] == "crate":
                yield parts[1:]
            elif ups := parts.count("super"):
                yield module[:-ups] + parts[ups:]
            elif module + parts[:1] in self.files:
                yield module + parts

    def home(self, name: Name) -> Name:
        """The module that defines an item."""
        depth = max(depth for depth in range(len(name) + 1) if name[:depth] in self.files)
        item = name[: depth + 1]
        if depth == len(name) or self.aliases.get(item, item) == item:
            return name[:depth]
        return self.home(self.aliases[item] + name[depth + 1 :])

    def cycle(self) -> list[Name]:
        importers: dict[Name, set[Name]] = defaultdict(set)
        for module, names in self.imports.items():
            for home in map(self.home, names):
                pairs = enumerate(zip(module, home), 1)
                if depth := next((depth for depth, (ours, its) in pairs if ours != its), 0):
                    importers[home[:depth]].add(module[:depth])
        try:
            TopologicalSorter(importers).prepare()
        except CycleError as error:
            return list(error.args[1])
        return []


def main() -> int:
    cycles = {source: Crate(Path(source)).cycle() for source in sys.argv[1:]}
    for source, cycle in cycles.items():
        if cycle:
            print(f"{source}: import cycle:", " -> ".join("::".join(module) for module in cycle))
    return any(cycles.values())


if __name__ == "__main__":
    sys.exit(main())
