"""A result or an audit as one HTML file that fetches nothing."""

import base64
import gzip
import hashlib
import json
import os
from html import escape

from invwidgets.analysis.findings import Findings
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.views import text
from invwidgets.views.archive import build_archive
from invwidgets.views.assets import bundle
from invwidgets.views.packing import to_json

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_page(findings: Findings, path: str | os.PathLike[str], max_drop: float) -> None:
    """Write the page of `findings` to `path`, atomically. Its check starts at `max_drop`."""
    check_writable(path)
    plain_text = f"{text.as_text(findings, max_drop)}\n\n{findings.check(max_drop, 0.95)}"
    settings = "Settings and versions", json.dumps(findings.settings, indent=2, ensure_ascii=False)
    archive = build_archive(findings, max_drop)
    title = text.answer(findings, max_drop)
    write_html(path, title, archive, "page", plain_text, settings)


def write_html(
    path: str | os.PathLike[str],
    title: str,
    archive: object,
    bundle_name: str,
    plain_text: str,
    details: tuple[str, str],
) -> None:
    """Write a page, atomically, in which the bundle `bundle_name` draws an `archive`.

    `plain_text` shows where scripts do not run. `details` are a heading, and the text under it.
    """
    content = json.dumps(to_json(archive), allow_nan=False).encode()
    packed = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    script, title = bundle(f"{bundle_name}.js"), escape(title)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{bundle(f"{bundle_name}.css")}</style>
</head>
<body class="iw-page">
<h1>{title}</h1>
<main><pre>{escape(plain_text)}</pre></main>
<details><summary>{details[0]}</summary><pre>{escape(details[1])}</pre></details>
<script id="archive" type="application/gzip">{packed}</script>
<script type="module">{script}</script>
</body>
</html>
"""
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
