"""Compares two folders of a crate's rustdoc pages, each with its Cargo.toml, and fails if the newer breaks the older.

The pages are the contract. They show re-exported types wherever those are defined, and nothing else of the internal
crates; `cargo semver-checks` follows no re-export into another crate. Signatures are compared as text, so one that has
only become more general is listed too. Once it has been judged compatible, it goes into `ALSO_PROMISES`.
"""

import html
import re
import sys
import tomllib
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)
FIELD = re.compile(r'<span id="structfield\..*?<code>(.*?)</code>', re.DOTALL)
RE_EXPORT = re.compile(r'id="reexport\.[^"]*"><code>(.*?)</code>', re.DOTALL)
REQUIRED = re.compile(r'<section id="(?:tymethod|associatedtype)\.(\w+)" class="method"')
# Negative and unstable implementations promise nothing.
NO_PROMISE = re.compile(r"impl.*(!\w+|Freeze|UnsafeUnpin|StructuralPartialEq) for ")
# A signature with the first text also keeps what it would promise with the second.
ALSO_PROMISES = {
    # It is a box of that trait, and the box implements the trait.
    "-> Result<(MonitorLayer<S>, ": "-> Result<(impl Layer<S> + Send + Sync, ",
}


def plain(markup: str) -> str:
    """A signature on one line, without the names of its parameters."""
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div").replace("</div>", " ")))
    text = " ".join(text.replace("ⓘ", "").split())
    text = re.sub(r",? (\)|$)|,$", r"\1", text.replace("( ", "("))
    return re.sub(r"(\(|, )[a-z_][a-z_0-9]*: ", r"\1", text)


def promises_of_page(page: str) -> set[str]:
    page = page.partition('<h2 id="blanket-implementations"')[0].partition('<h2 id="implementors"')[0]
    own, *of_traits = re.split(r'<h2 id="(?:trait|synthetic)-implementations"', page, maxsplit=1)
    promises = {plain(found) for pattern in (HEADER, FIELD, RE_EXPORT) for found in pattern.findall(own)}
    # A trait's own page has its methods.
    promises |= {line for line in map(plain, HEADER.findall("".join(of_traits))) if not line.startswith("fn ")}
    for declaration in map(plain, DECLARATION.findall(own)):
        head = re.split(r" ?[{(]", declaration.removeprefix("#[non_exhaustive] "))[0]
        if " trait " in head:
            promises.add(f"{head}, which requires {sorted(REQUIRED.findall(own))}")
        elif "#[non_exhaustive]" in declaration or "private fields" in declaration:
            promises.add(head)
        else:
            # Users may match on all of it, so an addition is a break too.
            promises.add(declaration)
    return {promise for promise in promises if not NO_PROMISE.match(promise)}


def promises_of(folder: Path) -> set[str]:
    promises = set()
    for file in folder.rglob("*.html"):
        promises |= {f"{file.relative_to(folder)}: {line}" for line in promises_of_page(file.read_text())}
    if not any(": pub fn " in promise for promise in promises):
        sys.exit(f"no function was found in {folder}; has rustdoc changed its pages?")
    features = tomllib.loads((folder / "Cargo.toml").read_text())["features"]
    promises |= {f"the feature {name}" for name in features if not name.startswith("_")}
    return promises | {f"the default feature {name}" for name in features.get("default", [])}


def main() -> None:
    old, new = (promises_of(Path(folder)) for folder in sys.argv[1:])
    implied = {promise.replace(written, meant) for promise in new for written, meant in ALSO_PROMISES.items()}
    broken = old - new - implied
    for promise in sorted(broken):
        print(f"gone or changed: {promise}")
    print(f"{len(old - broken)} of {len(old)} declarations are kept, and {len(new - old)} are new")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
