"""A hook of MkDocs. The built manual holds only docs/, so a link to another file becomes its path."""

import logging
import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
log = logging.getLogger("mkdocs.plugins.site_links")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Rewrite a page's links that leave the manual, and warn of one that leads nowhere."""

    def rewritten(link: re.Match) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(ROOT / "docs"):
            return link[0]
        if not target.exists():
            log.warning("%s links to %s, which does not exist.", page.file.src_uri, link[2])
        return f"{link[1]} (`{target.relative_to(ROOT)}` in a clone)"

    return re.sub(r"\[([^\]]+)]\((\.\./[^)#]+)[^)]*\)", rewritten, markdown)
