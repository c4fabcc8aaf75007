"""Fails if the files of a crate import one another in a circle, or a folder imports one that comes after it.

It reads paths as text, which is enough for the way that this project writes them: every import of a
sibling starts with `crate`, `super` or `self`, or with the name of a child module.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

# Each folder may import only those before it.
FOLDERS = {
    "internal/gobblin-core": ["support", "model", "totals", "cluster", "settings"],
    "internal/gobblin-net": ["tls", "http"],
    "internal/gobblin-journal": ["files", "delivery"],
    "internal/gobblin-alerts": [],
    "internal/gobblin-macros": [],
    "gobblin-history": ["model", "db", "ingest", "query", "admin", "remote", "receiver"],
    "gobblin-notify": ["message", "channels", "dispatch"],
    "gobblin-otel": ["engine", "instrument", "export", "runtime"],
    "gobblin-cli": ["present", "web", "commands"],
}
# What the engine must know nothing of.
FOREIGN_TO_ENGINE = re.compile(r"\b(tracing|opentelemetry)\w*::")
USE = re.compile(r"^ *(pub(?:\([a-z: ]+\))? )?use ([^;]+);", re.MULTILINE)


def flatten(tree: str) -> Iterator[str]:
    """The paths in what follows `use`: `a::{b, c}` has `a::b` and `a::c`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield prefix
        return
    depth = 0
    item = ""
    for character in rest[: rest.rindex("}")] + ",":
        if character == "," and depth == 0:
            if item.strip():
                yield from (prefix + path for path in flatten(item))
            item = ""
            continue
        depth += (character == "{") - (character == "}")
        item += character


def last_name(path: str) -> str:
    return re.split(r"::| as ", path)[-1].strip()


def absolute(module: Module, path: str) -> Module | None:
    """`path` from the crate's root, unless it leads into another crate."""
    names = path.split(" as ")[0].strip().split("::")
    if names[0] == "crate":
        return tuple(names[1:])
    if names[0] == "self":
        return (*module, *names[1:])
    if names[0] != "super":
        return None
    while names and names[0] == "super":
        module = module[:-1]
        names = names[1:]
    return (*module, *names)


class Crate:
    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            module = file.relative_to(source).with_suffix("").parts
            if module[-1] in ("mod", "lib", "main"):
                module = module[:-1]
            if "tests" not in module:
                without_comments = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
                self.code[module] = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", without_comments)[0]

    def uses(self, module: Module) -> Iterator[tuple[bool, str]]:
        """Each path that the module imports, and whether it re-exports it."""
        for visibility, tree in USE.findall(self.code[module]):
            yield from ((bool(visibility), path) for path in flatten(tree))

    def home(self, path: Module) -> Module:
        """The file that defines what `path` names, following re-exports."""
        module = path
        while module not in self.code:
            module = module[:-1]
        rest = path[len(module) :]
        for _, used in self.uses(module):
            origin = absolute(module, used)
            if rest and origin and origin != path and last_name(used) == rest[0]:
                return self.home((*origin, *rest[1:]))
        return module

    def imports(self, module: Module) -> set[Module]:
        """The files whose items the module itself uses. Passing one on is no use of it."""
        body = re.sub(r"mod \w+;|pub\(in [\w:]+\)", "", USE.sub("", self.code[module]))
        paths = [
            path
            for is_passed_on, path in self.uses(module)
            if not is_passed_on or re.search(rf"\b{re.escape(last_name(path))}\b", body)
        ]
        # A path that starts with `$crate` belongs to the code that calls the macro.
        for path in re.findall(r"(?<![\w:$])\w+(?:::\w+)+", body):
            is_child = (*module, path.split("::")[0]) in self.code
            paths.append(f"self::{path}" if is_child else path)
        targets = (absolute(module, path) for path in paths)
        return {self.home(target) for target in targets if target} - {module}


def faults(name: str, crate: Crate) -> Iterator[str]:
    folders = FOLDERS[name]
    imports = {module: crate.imports(module) for module in crate.code}
    for module, targets in imports.items():
        if not module or module[0] not in folders:
            continue
        later = folders[folders.index(module[0]) + 1 :]
        for target in targets:
            if target and target[0] in later:
                yield f"{'::'.join(module)} imports {'::'.join(target)}, whose folder comes after its own"
        if module[0] == "engine" and FOREIGN_TO_ENGINE.search(crate.code[module]):
            yield f"{'::'.join(module)} uses tracing or OpenTelemetry"
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        yield "imports run in a circle: " + ", ".join("::".join(module) or "the root" for module in error.args[1])


def main() -> int:
    root = Path(__file__).resolve().parent.parent
    found = [f"{name}: {fault}" for name in FOLDERS for fault in faults(name, Crate(root / name / "src"))]
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
