"""What Chromium makes of a page."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.processes import loopback_only

MEASURE = """<body>%s<script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")]
  .map(({ contentDocument: page }) => ({
    title: page.title,
    text: page.body.innerText,
    active: page.querySelectorAll("script, img, link, [src], [href]").length,
    too_wide: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    height: page.body.scrollHeight,
    marks: page.querySelectorAll("#gains .row").length,
    cut_or_overlapping: [...page.querySelectorAll("svg")].flatMap(svg => {
      const frame = svg.getBoundingClientRect();
      const boxes = [...svg.querySelectorAll("text")].map(t => [t, t.getBoundingClientRect()]);
      const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1
        && a.top < b.bottom - 2 && b.top < a.bottom - 2;
      return boxes.filter(([t, a]) => a.left < frame.left - 1 || a.right > frame.right + 1
        || a.bottom > frame.bottom + 1 || boxes.some(([u, b]) => t != u && meet(a, b))
      ).map(([t]) => t.textContent);
    }),
  })));
</script>"""


def measure_pages(folder, views):
    """Each view is the name of a page in `folder`, without its ending, and a window's width."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    frames = "".join(f'<iframe src="{n}.html" width="{width}"></iframe>' for n, width in views)
    (folder / "measure.html").write_text(MEASURE % frames)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update "
    flags += "--allow-file-access-from-files"
    # Inside the network namespace every user is root, and as root Chromium has no sandbox.
    flags += " --no-sandbox" if loopback_only() or os.geteuid() == 0 else ""
    command = [*loopback_only(), chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run(
        [*command, (folder / "measure.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    measured = html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1])
    return dict(zip(views, json.loads(measured), strict=True))
