"""A result as one HTML file that fetches nothing."""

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
    content = json.dumps(to_json(build_archive(findings, max_drop)), allow_nan=False).encode()
    packed = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    script, title = bundle("page.js"), escape(text.headline(findings))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    plain_text = f"{text.as_text(findings)}\n\n{findings.check(max_drop, 0.95)}"
    settings = json.dumps(findings.settings, indent=2, ensure_ascii=False)
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{bundle("page.css")}</style>
</head>
<body class="iw-page">
<h1>{title}</h1>
<main><pre>{escape(plain_text)}</pre></main>
<details><summary>Settings and versions</summary><pre>{escape(settings)}</pre></details>
<script id="archive" type="application/gzip">{packed}</script>
<script type="module">{script}</script>
</body>
</html>
"""
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
