"""MkDocs hooks, so that the same Markdown reads well on a git host and in the site.

The README becomes the front page. Any other file or folder outside docs/ that a page links to gets
a page under repository/, and the link is pointed at it.
"""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
ALWAYS = ("README.md", "CHANGELOG.md", "schemas/README.md", "examples")
# Code comes first, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(
    r"^(`{3,}).*?^\1$|`[^`\n]*`|(?<=\]\()(?P<path>[^)\s#:]+)(?=[)#])", re.M | re.S
)
LOADED_FROM_OUTSIDE = re.compile(r'(?:<link [^>]*href|<\w[^>]* src)="((?:https?:)?//[^"]+)')


def on_config(config: MkDocsConfig) -> None:
    config.mdx_configs["toc"]["slugify"] = anchor


def on_files(files: Files, config: MkDocsConfig) -> None:
    pending, seen = [*DOCS.glob("*.md"), *(ROOT / name for name in ALWAYS)], set()
    while pending:
        if (source := pending.pop()) in seen:
            continue
        seen.add(source)
        text = relinked(source, found=pending)
        if page := files.get_file_from_path(address(source)):
            page.content_string = text
        else:
            files.append(File.generated(config, address(source), content=text))


def on_page_markdown(markdown: str, page: Page, **_: object) -> None:
    if page.file.src_uri.startswith("repository/") and markdown.startswith("# `"):
        page.meta["search"] = {
            "exclude": True
        }  # Listings would crowd the manual out of the results.


def on_post_page(output: str, page: Page, **_: object) -> None:
    for url in LOADED_FROM_OUTSIDE.findall(output):
        warning = "%s loads %s. Keep a copy in docs/, so that readers ask no other host."
        logging.getLogger("mkdocs.hooks").warning(warning, page.file.src_uri, url)


def anchor(heading: str, separator: str = "-") -> str:
    """The anchor that a git host gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", separator)


def address(source: Path) -> str:
    if source == ROOT / "README.md":
        return "index.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    ending = "/index.md" if source.is_dir() else "" if source.suffix == ".md" else ".md"
    return f"repository/{source.relative_to(ROOT).as_posix()}{ending}"


def markdown(source: Path) -> str:
    if source.suffix == ".md":
        return source.read_text("utf-8")
    title = f"# `{source.relative_to(ROOT).as_posix()}`\n\n"
    if source.is_dir():
        names = sorted(each.name for each in source.iterdir() if each.name[0] not in "._")
        return title + "".join(f"- [{name}]({name})\n" for name in names)
    code = source.read_text("utf-8", errors="replace").rstrip()
    return f"{title}``````{'python' if source.suffix == '.py' else 'text'}\n{code}\n``````\n"


def relinked(source: Path, found: list[Path]) -> str:
    """The page for `source`, with its links as the site needs them. Their targets join `found`."""
    folder = source if source.is_dir() else source.parent

    def relink(match: re.Match[str]) -> str:
        target = (folder / (match["path"] or "")).resolve()
        if not match["path"] or not target.exists():
            return match[0]  # MkDocs reports a link that leads nowhere.
        if not target.is_relative_to(DOCS):
            found.append(target)
        return posixpath.relpath(address(target), posixpath.dirname(address(source)) or ".")

    return CODE_OR_LINK.sub(relink, markdown(source))
