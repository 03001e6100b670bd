"""MkDocs hooks, by which Markdown that is written for the repository also works as a site.

The README becomes the home page. Other files outside docs/ that a page links to are taken into the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES_AT_ROOT = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
LINKED_FILE = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def source_of(page_name: str) -> Path:
    return ROOT / PAGES_AT_ROOT[page_name] if page_name in PAGES_AT_ROOT else DOCS / page_name


def name_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return next((page for page, source in PAGES_AT_ROOT.items() if source == name), f"files/{name}.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in PAGES_AT_ROOT:
        files.append(File.generated(config, name, content=source_of(name).read_text("utf-8")))
    linked = set()
    for file in files.documentation_pages():
        folder = source_of(file.src_uri).parent
        linked |= {(folder / target).resolve() for target in LINKED_FILE.findall(file.content_string)}
    for path in sorted(linked):
        if name_in_site(path).startswith("files/"):
            content = f"# {path.name}\n\n````{path.suffix.lstrip('.')}\n{path.read_text('utf-8')}````\n"
            files.append(File.generated(config, name_in_site(path), content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    name = page.file.src_uri
    if name.startswith("files/"):
        return markdown

    def link_in_site(match: re.Match[str]) -> str:
        target = name_in_site((source_of(name).parent / match[0]).resolve())
        return Path(os.path.relpath(target, Path(name).parent)).as_posix()

    return LINKED_FILE.sub(link_in_site, markdown)
