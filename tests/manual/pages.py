"""What a Markdown page holds: fenced blocks, shell commands, links and anchors."""

import re
import shlex
from itertools import groupby

from tests.processes import ROOT

_FENCED = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.M)


def pages(*patterns):
    return sorted(
        str(page.relative_to(ROOT)) for pattern in patterns for page in ROOT.glob(pattern)
    )


def blocks(page):
    """The language and the text of each."""
    return _FENCED.findall((ROOT / page).read_text())


def file_name(block):
    """A block that begins with a comment such as `# mine.py` is that file."""
    found = re.match(r"# (\w+\.(?:py|yaml))\n", block)
    return found and found[1]


def commands(script):
    """The words of each, without a redirection of its output."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for joins, command in groupby(words, lambda word: word in ("&&", "|", "&")):
            if not joins:
                yield next(list(part) for _, part in groupby(command, lambda word: word == ">"))


def prose(page):
    return _FENCED.sub("", (ROOT / page).read_text())


def links(page):
    return re.findall(r"]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
