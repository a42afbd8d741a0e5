"""Follows the links of a page's findings and fixes, and looks for their figures."""

import re

FIGURE = re.compile(r"(?<![\w.=])\d[\d,.]*(?: (?:µs|ms|s|TFLOP/s)\b|%| of [\d,]+ rows?)")
# Which of a text's figures a link must show, where that is not just the first.
SHOWN = [
    ("Table", "is unsteady", [0, 1]),
    ("Evidence", "", [0, 1]),
    ("Step", "no compute beside it", [0, 1]),
    ("Ranks", "is a straggler", [0, 1]),
    ("Roofline", "above the roof", [-1]),
    ("Details", "overlap on the GPU", [1]),
    ("Details", "against a median", [0, 1]),
]

FOLLOW_ALL = """async () => {
  const landings = [];
  for (const link of document.querySelectorAll(":is(.findings, .fixes, .longest) a")) {
    const said = link.closest("li, p").textContent.replace(/\\s+/g, " ").trim();
    link.click();
    const { top, bottom } = document.activeElement.getBoundingClientRect();
    landings.push({
      said,
      link: link.textContent.slice(0, -2),
      isFocused: document.activeElement.matches("[data-at]"),
      isInView: top >= 0 && Math.min(bottom, top + innerHeight / 2) <= innerHeight,
      shown: document.activeElement.innerText,
    });
  }
  return landings;
}"""


def wrong_landings(page):
    """With the number of links."""
    wrong, landings = [], page.evaluate(FOLLOW_ALL)
    for each in landings:
        figures = FIGURE.findall(each["said"])
        matching = (
            own
            for link, words, own in SHOWN
            if re.fullmatch(link, each["link"]) and re.search(words, each["said"])
        )
        wanted = {figures[index] for index in next(matching, [0])} if figures else set()
        shown = set(FIGURE.findall(each["shown"]))
        if not (each["isFocused"] and each["isInView"] and wanted <= shown):
            wrong.append(each | {"wanted": wanted, "shown": each["shown"][:300]})
    return wrong, len(landings)
