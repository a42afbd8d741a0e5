// The summary is written with the page. This shows the chosen workload's part, and its longest kernels.

import { byId, DATA, duration, el, figuresOrWhole, fill, kernelsShare, plainTable, shortPath, sum } from "./dom.js";
import { commonName } from "./fold.js";
import { sharedGpuBadge } from "./place.js";
import { linkTo } from "./state.js";
import { stepOf } from "./step.js";
import { ownTimesOf, tableOf } from "./tree.js";

const LARGEST_ROWS = 8;
const LEAST_SHARE = 0.01;

export function showSummary(container, place) {
  const step = DATA.steps.indexOf(stepOf(place));
  for (const each of container.querySelectorAll("[data-step]")) each.hidden = Number(each.dataset.step) !== step;
  byId("untold").hidden = step >= 0;
  showLargest(place);
}

function showLargest({ world, workload: index, title }) {
  const shownRank = world.ranks.find(({ rank }) => rank === world.medianRanks[index]) ?? world.ranks[0];
  const table = tableOf(shownRank.table);
  const workload = table.workloads.findIndex((each) => each.title === title);
  const alike = Map.groupBy(table.rows, (row) => JSON.stringify([row.plainPath, row.label]));
  const items = [...alike].map(([focus, rows]) => ({ focus, rows, us: ownTimesOf(table, rows)[workload] }));
  const largest = items
    .filter(({ us }) => us > LEAST_SHARE * table.stepUs[workload])
    .sort((a, b) => b.us - a.us)
    .slice(0, LARGEST_ROWS);

  const lines = largest.map(({ focus, rows, us }) => {
    const cells = rows.flatMap((row) => row.cells).filter((cell) => cell.workload === workload);
    const path = rows[0].path.map((_, depth) => commonName(rows.map((row) => ({ name: row.path[depth] }))));
    const href = linkTo({ view: "table", world: world.size, rank: shownRank.rank, workload: title, focus });
    const under = path.length > 3 ? `${path[0]} / … / ${path.slice(-2).join(" / ")}` : path.join(" / ");
    return [
      [el("a", { href }, rows[0].label), " ", el("span.muted", { title: path.join(" / ") }, shortPath(under))],
      figuresOrWhole(sum(cells.map((cell) => cell.calls)) / table.workloads[workload].steps),
      duration(us),
      kernelsShare(us / table.stepUs[workload]),
    ];
  });
  byId("largest").hidden = !lines.length;
  fill(
    byId("largest"),
    el(
      "h2",
      "Longest kernels ",
      world.size > 1 && el("span.muted", `on rank ${shownRank.rank} `),
      world.sharedGpu && sharedGpuBadge(),
    ),
    plainTable(["<Kernel", "Launches", "Per step", "Of the step"], lines),
  );
}
