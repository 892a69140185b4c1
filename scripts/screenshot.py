"""Take a screenshot of a report with headless Chromium: python scripts/screenshot.py RUN/report.html"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

OFFLINE_FLAGS = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/images/report.png")
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--height", type=int, default=1400)
    parser.add_argument("--scale", type=float, default=1.5)
    parser.add_argument("--browser", default="chromium")
    arguments = parser.parse_args()
    command = [arguments.browser, "--headless", "--disable-gpu", "--hide-scrollbars", *OFFLINE_FLAGS]
    command += [f"--window-size={arguments.width},{arguments.height}", f"--force-device-scale-factor={arguments.scale}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it
    report_url = arguments.report.resolve(strict=True).as_uri()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        subprocess.run(
            [*command, f"--user-data-dir={profile_directory}", f"--screenshot={arguments.output}", report_url],
            check=True,
        )


if __name__ == "__main__":
    main()
