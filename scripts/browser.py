"""Finds a Chromium for the tests, or obtains one: `python -m scripts.browser`.

INVWIDGETS_BROWSER names an executable to use instead. As root on Debian, it installs Firefox too.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Playwright, sync_playwright

from scripts.firefox import find_firefox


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
        attempts.insert(0, _apt_install("chromium"))
        if not find_firefox():
            _run(_apt_install("firefox-esr"))
    with sync_playwright() as playwright:
        while not find_browser(playwright):
            if not attempts:
                sys.exit("No Chromium could be installed. Install one, or set INVWIDGETS_BROWSER.")
            _run(attempts.pop(0))


def _apt_install(package: str) -> list[list[str]]:
    return [["apt-get", "update"], ["apt-get", "install", "-y", package]]


def _run(commands: list[list[str]]) -> None:
    for command in commands:
        subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


if __name__ == "__main__":
    main()
