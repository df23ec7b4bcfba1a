"""Finds a Chromium for the tests, or obtains one: `python -m scripts.browser`.

INVWIDGETS_BROWSER names an executable to use instead.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Playwright, sync_playwright


def find_browser(playwright: Playwright) -> str | None:
    """The path of a Chromium, if there is one."""
    names = ("chromium", "chromium-browser", "google-chrome")
    candidates = [os.environ.get("INVWIDGETS_BROWSER"), *map(shutil.which, names)]
    candidates.append(playwright.chromium.executable_path)
    return next((path for path in candidates if path and Path(path).exists()), None)


def main() -> None:
    attempts = [[[sys.executable, "-m", "playwright", "install", "chromium"]]]
    # The system's package brings the libraries that a bare container lacks, but it takes root.
    if shutil.which("apt-get") and Path("/etc/debian_version").exists() and os.geteuid() == 0:
        attempts.insert(0, [["apt-get", "update"], ["apt-get", "install", "-y", "chromium"]])
    with sync_playwright() as playwright:
        while not find_browser(playwright):
            if not attempts:
                sys.exit("No Chromium could be installed. Install one, or set INVWIDGETS_BROWSER.")
            for command in attempts.pop(0):
                subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


if __name__ == "__main__":
    main()
