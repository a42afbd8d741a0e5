"""The size of each results folder's index.html, and how soon Chromium has drawn each view."""

import argparse
import statistics
import sys
from pathlib import Path

from measure import print_header, print_row
from playwright.sync_api import Browser

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import chromium, find_chromium, open_page

MOST_MB, MOST_S = 5, 2
VIEWS = ("summary", "table", "timeline", "ranks")

# The page's own clock starts with the navigation. A frame later, what it built is on the screen.
USABLE = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  while (!document.querySelector("body[data-ready]:not(:has(.chart:not([data-drawn])))")) {
    await frame();
  }
  await frame();
  await frame();
  return performance.now() / 1000;
}"""


def seconds_until_usable(browser: Browser, path: Path, view: str) -> float:
    """In a fresh browser context, so that nothing is cached."""
    with open_page(browser, path, f"#view={view}") as page:
        return page.evaluate(USABLE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="RESULTS")
    parser.add_argument("--repeats", type=int, default=5, help="the median is printed")
    arguments = parser.parse_args()
    if not find_chromium():
        parser.error("no chromium on PATH")
    if absent := [str(f) for f in arguments.folders if not (f / "index.html").exists()]:
        parser.error(f"no index.html in {', '.join(absent)}")

    within = True
    print_header("results", "index.html", *VIEWS)
    with chromium() as browser:
        for folder in arguments.folders:
            path, repeats = folder / "index.html", range(arguments.repeats)
            size_mb = path.stat().st_size / 1e6
            seconds = [
                statistics.median(seconds_until_usable(browser, path, view) for _ in repeats)
                for view in VIEWS
            ]
            print_row(folder.name, f"{size_mb:.2f} MB", *(f"{each:.2f} s" for each in seconds))
            within &= size_mb < MOST_MB and max(seconds) < MOST_S
    print(f"\n{'Within' if within else 'NOT within'} {MOST_MB} MB and {MOST_S} s.")
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
