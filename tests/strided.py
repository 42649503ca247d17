#!/usr/bin/env python3
"""Runs random strided `target update` sections, and compares the bytes moved with the bytes named.

Each form is built without and with the clause's text, and runs under `outboard check`. It must be
exact or refused. Without the text it may be wrong only if an outer dimension has both a step and a
first index, and then `check` must have pointed it out. Forms that clang 22 passes on as contiguous,
with nothing to show for it, are left out: docs/openmp.md lists them.
"""

import argparse
import itertools
import math
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ELEMENTS = {"char": 1, "short": 2, "float": 4, "double": 8, "Triple": 24}
PRELUDE = r"""
#include "check.h"
#include <sys/resource.h>
#include <sys/wait.h>
typedef struct { double x, y, z; } Triple;
static volatile int zero;
#ifdef UNIFIED
#pragma omp requires unified_shared_memory
#define CLOSE close,
#else
#define CLOSE
#endif
static void expect(const u8 *bytes, size_t len, size_t element, const char *named) {
  for (size_t i = 0; i < len; i++)
    if (bytes[i] != (named[i / element] == '1')) _exit(1);
}
void make_an_image(void) {
#pragma omp target
  ;
}
static void run(void (*group)(int), int form) {
  fprintf(stderr, "\nform %d\n", form);
  pid_t child = fork();
  if (!child) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), group(form), _exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  fprintf(stderr, "\nstatus %d\n", status);
}
"""


@dataclass
class Dimension:
    size: int
    first: int
    count: int
    step: int
    is_subscript: bool
    # Which of "first", "count" and "step" are known only at run time.
    late: set[str]

    def text(self) -> str:
        first, count, step = (
            f"{'zero + ' * (name in self.late)}{getattr(self, name)}"
            for name in ("first", "count", "step")
        )
        if self.is_subscript:
            return f"[{first}]"
        return f"[{first} : {count}]" if step == "1" else f"[{first} : {count} : {step}]"

    def is_seen_to_be_partial(self, has_constant_size: bool) -> bool:
        if self.is_subscript:
            return has_constant_size and self.size != 1
        if "first" in self.late:
            return False
        return self.first != 0 or (
            "count" not in self.late and has_constant_size and self.count != self.size
        )


@dataclass
class Form:
    storage: str
    element: str
    dimensions: list[Dimension]
    # How many dimensions the clause names. It takes the others whole.
    named: int

    def sections(self) -> list[Dimension]:
        return list(itertools.dropwhile(lambda it: it.is_subscript, self.dimensions[: self.named]))

    def is_strided_to_clang(self) -> bool:
        sections = self.sections()
        return any(it.step != 1 and "step" not in it.late for it in sections) or any(
            it.is_seen_to_be_partial(self.storage != "variable") for it in sections[1:]
        )

    def needs_text(self) -> bool:
        """Whether only its text shows that clang has dropped a part of it."""
        has_subscripts = len(self.sections()) != self.named and self.storage != "member"
        return has_subscripts or not self.is_strided_to_clang()

    def can_be_told(self) -> bool:
        sections = self.sections()
        has_step = bool(sections) and sections[0].step != 1 and sections[0].count > 1
        return has_step or self.is_strided_to_clang()

    def has_outer_step(self) -> bool:
        return any(it.first != 0 and it.step != 1 for it in self.sections()[:-1])

    def may_be_refused(self) -> bool:
        last = self.dimensions[self.named - 1]
        has_late_rows = self.storage == "variable" and self.named != len(self.dimensions)
        is_late_and_short = "count" in last.late and last.count <= 4
        is_in_doubt = has_late_rows or is_late_and_short or self.has_a_shorter_reading()
        return self.needs_text() or self.has_outer_step() or is_in_doubt

    def has_a_shorter_reading(self) -> bool:
        """Whether an inner `[0 : 1]` looks like the element that ends the list, and the bytes of the
        dimension above it equal the list's length. A member's late length hides which is meant."""
        sections = self.sections()
        if self.storage != "member" or not any("count" in it.late for it in sections):
            return False
        first = self.named - len(sections)
        for at, (outer, inner) in enumerate(itertools.pairwise(sections), first + 1):
            row = math.prod(it.size for it in self.dimensions[at + 1 :]) * ELEMENTS[self.element]
            looks_last = (inner.first, inner.count) == (0, 1)
            if looks_last and outer.count * inner.step * row == len(sections) + 1:
                return True
        return False

    def clause(self) -> str:
        name = {"member": "s.a", "pointer": "p"}.get(self.storage, "a")
        return name + "".join(it.text() for it in self.dimensions[: self.named])

    def declaration(self) -> str:
        late = "zero + " * (self.storage == "variable")
        return f"{self.element} a" + "".join(f"[{late}{it.size}]" for it in self.dimensions)

    def source(self) -> str:
        indices = [range(it.first, it.size, it.step)[: it.count] for it in self.dimensions]
        cells = itertools.product(*(range(it.size) for it in self.dimensions))
        named = "".join(
            "01"[all(at in kept for at, kept in zip(cell, indices[: self.named]))] for cell in cells
        )
        array = "s.a" if self.storage == "member" else "a"
        declared, mapped = {
            "member": (f"struct {{ long head; {self.declaration()}; }} s", "s"),
            "pointer": (
                f"{self.declaration()}; __auto_type p = &a[0]",
                f"p[0 : {self.dimensions[0].size}]",
            ),
        }.get(self.storage, (self.declaration(), "a"))
        return f"""{declared};
            char other[9] = {{0}};
            memset({array}, 1, sizeof {array});
            #pragma omp target enter data map(CLOSE to : {mapped}, other)
            memset({array}, 0, sizeof {array});
            #pragma omp target update from({self.clause()}{", other[0 : 2 : 3]" * (len(named) % 2)})
            expect((u8 *){array}, sizeof {array}, {ELEMENTS[self.element]}, "{named}");"""


def any_dimension(dice: random.Random) -> Dimension:
    size = dice.choice([1, 2, 3, 4, 4, 6, 7, 8, 8, 12])
    first = dice.choice([0, dice.randrange(size)])
    late = {name for name in ("first", "count", "step") if dice.random() < 0.25}
    if dice.random() < 0.15:
        return Dimension(size, first, 1, 1, True, late)
    step = dice.choice([1, 1, 1, 2, 2, 3, 4])
    most = len(range(first, size, step))
    count = dice.choice([1, most, dice.randint(1, most)])
    return Dimension(size, first, count, step, False, late - ({"step"} if step == 1 else set()))


def any_form(dice: random.Random) -> Form:
    while True:
        dimensions = [any_dimension(dice) for _ in range(dice.randint(1, 4))]
        storage = dice.choice(["array", "array", "pointer", "variable", "member"])
        named = len(dimensions) if dice.random() < 0.85 else dice.randint(1, len(dimensions))
        form = Form(storage, dice.choice(list(ELEMENTS)), dimensions, named)
        if form.can_be_told() and math.prod(it.size for it in dimensions) <= 2000:
            return form


def program(forms: list[Form]) -> str:
    """Several forms share a function, so that their descriptors are neighbours on the stack."""
    groups, calls = [], []
    for start in range(0, len(forms), 4):
        numbered = list(enumerate(forms[start : start + 4], start))
        cases = "".join(f"if (form == {at}) {{\n{form.source()}\n}}\n" for at, form in numbered)
        groups.append(f"static void group{start}(int form) {{\n{cases}}}\n")
        calls += [f"run(group{start}, {at});\n" for at, _ in numbered]
    return f"{PRELUDE}{''.join(groups)}int main(void) {{\n{''.join(calls)}}}\n"


def verdict(form: Form, status: int, said: str, has_text: bool) -> str:
    if status == 0:
        return "exact"
    if re.search(r"error: target update.*: the compiler", said):
        return "refused" if form.may_be_refused() else "WRONG"
    if not has_text and form.has_outer_step() and "two readings" in said:
        return "pointed out"
    is_step_unknown = any("step" in it.late for it in form.sections())
    return "pointed out" if is_step_unknown and "two readings" in said else "WRONG"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("forms", type=int, nargs="?", default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--outboard", type=Path, default=ROOT / "target/release/outboard")
    parser.add_argument("--cc", default="clang-22", help="a clang command, from 22 on")
    parser.add_argument("--flag", action="append", default=[], help="such as -O0 or -DUNIFIED")
    parser.add_argument("--verbose", action="store_true", help="show all that are not exact")
    options = parser.parse_args()

    dice = random.Random(options.seed)
    every_form = [any_form(dice) for _ in range(options.forms)]
    wrong = 0
    for has_text in (False, True):
        forms = [form for form in every_form if has_text or not form.needs_text()]
        with tempfile.TemporaryDirectory() as folder:
            source, binary = Path(folder, "forms.c"), Path(folder, "forms")
            source.write_text(program(forms))
            build = [*shlex.split(options.cc), "-O1", "-w", "-fopenmp", "-fopenmp-version=51"]
            build += options.flag
            build += ["-fopenmp-targets=x86_64-pc-linux-gnu", f"-I{ROOT}/tests/programs"]
            build += ["-gline-tables-only"] * has_text
            subprocess.run([*build, source, "-o", binary], check=True)
            command = [options.outboard, "check", "--", binary]
            output = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        tally: Counter[str] = Counter()
        results = re.findall(r"^form \d+$(.*?)^status (\d+)$", output, re.MULTILINE | re.DOTALL)
        for form, (said, status) in zip(forms, results, strict=True):
            found = verdict(form, int(status), said, has_text)
            tally[found] += 1
            if found == "WRONG" or (options.verbose and found != "exact"):
                print(f"{found}: {form.clause()} of {form.storage} {form.declaration()}{said}")
        print("with" if has_text else "without", "the text:", dict(tally))
        wrong += tally["WRONG"]
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
