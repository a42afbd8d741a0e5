// The page of an experiment: one view at a time, each drawn when it is opened.

import "./page.js";
import "./print.js";
import { byId, DATA, fill } from "./dom.js";
import { currentPlace, rankName, showPlace } from "./place.js";
import { showRanks } from "./ranks.js";
import { showRoofline } from "./roofline.js";
import { showScaling } from "./scaling.js";
import { go, goAfresh, hasModifier, isTyping, land, linkTo, readState, start, state } from "./state.js";
import { evidenceCard } from "./step.js";
import { showSummary } from "./summary.js";
import { tablePanel } from "./table.js";
import { showTimeline } from "./timeline.js";
import { tableOf } from "./tree.js";

const showTable = tablePanel(byId("table"));
const hasChoice = DATA.worlds.length > 1 || DATA.worlds[0].workloads.length > 1;
const scrolled = new Map();

// For each view, what it depends on, and how it is drawn.
const VIEWS = new Map([
  ["summary", [hasChoice ? ["world", "workload"] : [], showSummary]],
  [
    "table",
    [
      ["world", "rank"],
      (_, { world, shownRank, title }) => showTable(tableOf(shownRank.table), rankName(world, shownRank.rank), title),
    ],
  ],
  ["timeline", [["world", "rank", "workload"], showTimeline]],
  ["ranks", [["world", "workload"], showRanks]],
  ["scaling", [DATA.worlds.some((each) => each.sizeCurves.length) ? ["world"] : [], showScaling]],
  [
    "roofline",
    [
      DATA.roofline || DATA.efficiency.steps.length || DATA.efficiency.counters.length ? ["world", "workload"] : [],
      showRoofline,
    ],
  ],
  ["compare", [[], () => {}]],
  ["details", [[], () => {}]],
]);

const currentView = () => (VIEWS.has(state.view) ? state.view : "summary");

function showView() {
  const view = currentView();
  const [parts, show] = VIEWS.get(view);
  for (const name of VIEWS.keys()) byId(name).hidden = name !== view;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.href = linkTo({ ...state, view: tab.dataset.view, at: null });
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  }
  const place = currentPlace();
  showPlace(place, parts);
  fill(byId("evidence"), evidenceCard(place));
  show(byId(view), place);
}

/** The view comes back as it was left. */
function switchTo(view) {
  scrolled.set(currentView(), scrollY);
  go({ view, at: null }, true);
  scrollTo(0, scrolled.get(view) ?? 0);
}

/** A link names a whole view, so the folds of the last one must not hide its target, nor a search its rows. */
function follow(href) {
  const [{ unit, q }, target] = [state, readState(href)];
  scrolled.set(currentView(), scrollY);
  goAfresh({ unit, q: target.focus ? null : q, ...target });
  scrollTo(0, 0);
  if (!land()) focusView();
}

function focusView() {
  byId(currentView()).tabIndex = -1;
  byId(currentView()).focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const link = event.target.closest?.("a");
  const href = link?.getAttribute("href");
  if (!href?.startsWith("#") || hasModifier(event) || event.shiftKey) return;
  event.preventDefault();
  if (link.dataset.view) switchTo(link.dataset.view);
  else follow(href);
});

addEventListener("keydown", (event) => {
  const view = [...VIEWS.keys()][Number(event.key) - 1];
  if (!view || isTyping(event) || hasModifier(event)) return;
  switchTo(view);
  focusView();
});

start(showView);
