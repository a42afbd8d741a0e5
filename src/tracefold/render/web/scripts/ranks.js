// The ranks of one workload side by side: wait against transfer, the heat map and the collectives.

import { ALERT, chart, legend, marks, namedTicks, plainNumbers } from "./charts.js";
import {
  at,
  card,
  DATA,
  duration,
  el,
  figures,
  fill,
  grouped,
  hint,
  most,
  notice,
  percent,
  plainTable,
  shortPath,
  sum,
} from "./dom.js";
import { jobCards } from "./job.js";
import { rankLink } from "./place.js";
import { hasModifier, linkTo, state } from "./state.js";

const MAX_LISTED_RANKS = 16;
const FEW_COLUMNS = 6;
const PARTS = [
  ["compute_us", "compute", "#3b7dd8", "kernels and copies that do not communicate"],
  ["transfer_us", "transfer", "#2fa37c", "each collective's shortest duration over the ranks"],
  ["wait_us", "wait", "#e8833a", "the rest of the collectives"],
  ["unmatched_us", "unmatched", "#8f6bd1", "communication that cannot be split"],
  ["idle_us", "idle", "#b4bac4", "the GPU runs nothing"],
];
// A cell takes the full colour at this excess over its group's median. Layers far shorter than the
// rank's compute are judged against a share of that instead, since their noise does not matter.
const FULL_EXCESS = 0.5;
const SMALL_LAYER = 0.05;

export function showRanks(container, { world, workload, title }) {
  const data = world.across[workload];
  if (data.count < 2) {
    const how = "Only one rank is traced here. Give tracefold the traces of several ranks to compare them.";
    const others = DATA.worlds.filter(({ traced }) => traced > 1);
    const link = ({ size }) => [" ", el("a", { href: linkTo({ ...state, world: size, rank: null }) }, `World size ${size} →`)];
    const text = others.length ? ["There is only one rank to show here.", others.map(link)] : how;
    return fill(container, card("Ranks", el("p", text)), data.collectives.length > 0 && collectivesCard(data, world));
  }
  const all = data.rank.map((_, i) => i);
  const notable = new Set([...world.ranks.map(({ rank }) => rank), ...data.stragglers.slice(0, MAX_LISTED_RANKS)]);
  const isMany = all.length > MAX_LISTED_RANKS;
  const listed = isMany ? all.filter((i) => notable.has(data.rank[i])) : all;
  const heading = (i) => [
    rankLink(world, data.rank[i], title),
    data.stragglers.includes(data.rank[i]) && [" ", el("span.badge.warning", "straggler")],
    data.groups && [" ", el("small.muted", data.groups[data.group[i]])],
  ];
  const cellLink = (layer, i) => rankLink(world, data.rank[i], title, layer.focus, duration(layer.us[i]));
  fill(
    container,
    data.count < world.size &&
      notice(
        `Only ${grouped(data.count)} of the ${grouped(world.size)} ranks are compared. A straggler may be among the others, and transfer times are upper bounds.`,
      ),
    all.length < data.count &&
      notice(
        `Shown: ${grouped(all.length)} of ${grouped(data.count)} ranks, the notable ones and an even sample. Medians are over all; ranks.csv has each.`,
      ),
    data.slowest.length > 0 && at("straggler", stragglersCard(data, world, title)),
    ...jobCards(world.jobs[workload], (rank, text) => rankLink(world, rank, title, null, text)),
    card(
      "Compute, transfer and wait",
      legend(
        PARTS.filter(([key]) => data.times[key].some(Boolean)).map(([, name, colour, help]) => [
          colour,
          `${name}: ${help}`,
        ]),
      ),
      isMany && splitChart(data),
      at("split", splitTable(data, listed, heading)),
      hint(
        "Per step. A straggler waits least, since the others wait for it. Concurrent kernels can add up to more than the step time.",
      ),
    ),
    card(
      "Rank by layer",
      legend([
        [heat(1), "longer than the median rank"],
        [heat(-1), "shorter"],
      ]),
      isMany && data.layers.length > 0 && heatChart(data),
      heatTable(data, listed, heading, cellLink),
      hint(
        "Per step, in the kernels directly under each range, repeats together. Click a time for its rows; the arrow keys move between times.",
        data.groups && " Ranks that do different work are compared within their group.",
        data.layersInAll > data.layers.length &&
          ` These are the ${data.layers.length} of ${grouped(data.layersInAll)} layers that are longest or differ most; rank_rows.csv has every row.`,
      ),
    ),
    collectivesCard(data, world),
  );
}

function stragglersCard({ slowest, stragglers }, world, title) {
  const rows = slowest.map(({ rank, isLate, excessUs, baselineUs, rows: own }) => [
    el("span.figure", rankLink(world, rank, title)),
    isLate ? "arrives late" : "computes longer",
    el("b.figure", duration(excessUs)),
    el("span.figure", `${duration(baselineUs)} ${isLate ? "step" : "of compute"}`),
    own.map(([name, focus, us]) =>
      el(
        "div",
        rankLink(world, rank, title, focus, shortPath(name)),
        !isLate && el("span.muted", ` ${duration(us)} more than on its peers`),
      ),
    ),
  ]);
  return card(
    "Stragglers",
    plainTable(
      ["<Rank", "<Each step it", "By", "Its peers have", "<Most of all in"],
      rows,
      slowest.map(({ rank }) => `straggler ${rank}`),
    ),
    stragglers.length > slowest.length && hint("These are the worst. ranks.csv has all."),
  );
}

function splitTable(data, listed, heading) {
  const parts = PARTS.filter(([key]) => key !== "unmatched_us" || data.times[key].some(Boolean));
  const longest = most(listed.map((i) => sum(parts.map(([key]) => data.times[key][i]))));
  const piece = (us, name, colour) =>
    el("span", { title: `${name}: ${duration(us)}`, style: `--colour: ${colour}; width: ${(100 * us) / longest}%` });
  const rows = listed.map((i) => [
    heading(i),
    el(
      "div.stack",
      parts.map(([key, name, colour]) => piece(data.times[key][i], name, colour)),
    ),
    ...[...parts.map(([key]) => key), "step_us"].map((key) => duration(data.times[key][i])),
  ]);
  // Ranks that do different work have no median in common.
  for (const group of new Set(listed.map((i) => data.group[i]))) {
    const { count, ...medians } = data.medians[group];
    const name = `median of ${data.groups ? data.groups[group] : grouped(count)}`;
    if (count > 1)
      rows.push([name, "", ...[...parts.map(([key]) => key), "step_us"].map((key) => duration(medians[key]))]);
  }
  const table = plainTable(["<Rank", "<", ...parts.map(([, name]) => name), "Step time"], rows);
  table.classList.add("split");
  return table;
}

/** Sampled ranks are drawn side by side, so the axis counts columns and is labelled with ranks. */
function rankAxis(plot, data) {
  namedTicks(
    plot.xaxes[0],
    data.rank.map((_, i) => i),
    data.rank.map(String),
    MAX_LISTED_RANKS,
  );
  plot.xgrids[0].visible = false;
}

function stragglerMarks(plot, data, y) {
  const shape = {
    x: (rank) => data.rank.indexOf(rank),
    y,
    marker: "inverted_triangle",
    size: 11,
    fill_color: ALERT,
    line_color: null,
  };
  marks(plot, "scatter", data.stragglers, shape, (rank) => [`rank ${rank}`, "a straggler"]);
}

const columnChart = (data, options) => ({
  x_range: [-0.5, data.rank.length - 0.5],
  x_axis_label: "rank",
  tools: "xbox_zoom,xpan,reset,save",
  ...options,
});

/** Lines, since among a thousand stacked bars one would not be seen. */
function splitChart(data) {
  const parts = PARTS.filter(([key]) => data.times[key].some(Boolean));
  const highest = most(parts.flatMap(([key]) => data.times[key])) || 1;
  const columns = data.rank.map((_, i) => i);
  const options = columnChart(data, {
    height: 280,
    y_range: [-0.03 * highest, 1.15 * highest],
    y_axis_label: "µs per step",
  });
  return chart("Compute, transfer and wait of every rank", options, (plot) => {
    rankAxis(plot, data);
    plainNumbers(plot.yaxes[0]);
    for (const [key, , colour] of parts.toReversed()) {
      marks(plot, "line", columns, {
        x: (i) => i,
        y: (i) => data.times[key][i] ?? NaN,
        line_color: colour,
        line_width: 2,
      });
    }
    const strip = {
      left: (i) => i - 0.5,
      right: (i) => i + 0.5,
      bottom: 0,
      top: highest,
      fill_alpha: 0,
      line_color: null,
    };
    const tooltip = (i) => [
      `rank ${data.rank[i]}`,
      ...parts.map(([key, name]) => `${name}: ${duration(data.times[key][i])}`),
    ];
    marks(plot, "quad", columns, strip, tooltip);
    stragglerMarks(plot, data, 1.08 * highest);
  });
}

const heat = (level) => `rgba(${level > 0 ? "232, 96, 52" : "59, 125, 216"}, ${(0.75 * Math.abs(level)).toFixed(2)})`;
const layerName = (layer) => (layer.name || "(no range)") + (layer.communicates ? ", communication" : "");

/** From -1 to 1. */
function heatLevel(data, layer, i) {
  const [us, medianUs] = [layer.us[i], layer.medians[data.group[i]]];
  if (us === null) return 0;
  const excess = (us - medianUs) / (Math.max(medianUs, SMALL_LAYER * data.medians[data.group[i]].compute_us) || 1);
  return Math.max(-1, Math.min(1, excess / FULL_EXCESS));
}

function heatText(data, layer, i) {
  if (layer.us[i] === null) return "not launched";
  return `${duration(layer.us[i])}, against a median of ${duration(layer.medians[data.group[i]])}`;
}

function heatTable(data, inOrder, heading, cellLink) {
  // Many columns scroll, and the stragglers' must not be among those out of sight.
  const isSlow = (i) => inOrder.length > FEW_COLUMNS && data.stragglers.includes(data.rank[i]);
  const listed = inOrder.toSorted((a, b) => isSlow(b) - isSlow(a));
  const cell = (layer, i) => {
    const style = `background: ${heat(heatLevel(data, layer, i))}`;
    return el("td", { title: heatText(data, layer, i), style }, layer.us[i] === null ? "–" : cellLink(layer, i));
  };
  const number = (n) => data.rank.length > MAX_LISTED_RANKS && el("span.muted", `${n + 1}. `);
  const rows = data.layers.map((layer, n) =>
    el(
      layer.communicates ? "tr.communicates" : "tr",
      el("th", number(n), layerName(layer)),
      listed.map((i) => cell(layer, i)),
    ),
  );
  const head = el(
    "tr",
    el("th", "Layer"),
    listed.map((i) => el("th", heading(i))),
  );
  const table = el("table.heat", { onkeydown: moveInGrid }, el("thead", head), el("tbody", rows));
  // Tab enters the map once, and leaves it with the next press.
  table.querySelectorAll("a").forEach((link, i) => (link.tabIndex = i ? -1 : 0));
  return el("div.scroll", table);
}

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function moveInGrid(event) {
  if (!MOVES[event.key] || hasModifier(event)) return;
  event.preventDefault();
  const [[down, right], { rows }] = [MOVES[event.key], event.currentTarget];
  let cell = event.target.closest("th, td");
  do cell = cell && rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
  while (cell && !cell.querySelector("a"));
  const link = cell?.querySelector("a");
  if (!link) return;
  [event.target.tabIndex, link.tabIndex] = [-1, 0];
  link.focus();
}

function heatChart(data) {
  const cells = data.layers.flatMap((layer, n) =>
    data.rank.map((_, i) => ({ layer, n, i, level: heatLevel(data, layer, i) })),
  );
  const options = columnChart(data, {
    height: 110 + 16 * data.layers.length,
    y_range: [0.5 - data.layers.length, 1.5],
    y_axis_label: "layer, as below",
  });
  return chart("Heat map of every rank by layer", options, (plot) => {
    rankAxis(plot, data);
    namedTicks(
      plot.yaxes[0],
      data.layers.map((_, n) => -n),
      data.layers.map((_, n) => String(n + 1)),
    );
    plot.ygrids[0].visible = false;
    // An outline keeps a lone outlier from being thinner than a pixel. On many it would hide the rest.
    const isStrong = (c) => Math.abs(c.level) > 0.5;
    const strong = Map.groupBy(cells.filter(isStrong), (c) => c.n);
    cells.sort((a, b) => Math.abs(a.level) - Math.abs(b.level));
    const shape = {
      left: (c) => c.i - 0.5,
      right: (c) => c.i + 0.5,
      top: (c) => 0.45 - c.n,
      bottom: (c) => -0.45 - c.n,
      fill_color: (c) =>
        c.layer.us[c.i] === null ? null : Math.abs(c.level) < 0.1 ? "rgba(120, 130, 143, 0.12)" : heat(c.level),
      line_color: (c) => (isStrong(c) && strong.get(c.n).length < data.rank.length / 20 ? heat(c.level) : null),
      line_width: 2,
    };
    marks(plot, "quad", cells, shape, (c) => [
      `rank ${data.rank[c.i]}`,
      layerName(c.layer),
      heatText(data, c.layer, c.i),
    ]);
    stragglerMarks(plot, data, 1);
  });
}

function collectivesCard({ collectives, collectivesInAll }, { unmatched }) {
  const rows = collectives.map((each) => [
    each.path || "(no range)",
    each.operation,
    each.on,
    each.bytes && grouped(each.bytes),
    ...[each.us, each.transferUs, each.transferUs && each.us - each.transferUs].map((us) => el("span.figure", duration(us))),
    figures(each.gbps),
    figures(each.busGbps),
    each.unmatched ? `not split: ${each.unmatched}` : "",
  ]);
  return card(
    "Collectives",
    unmatched > 0 &&
      at(
        "unmatched",
        el("p", `Over all workloads, ${percent(unmatched)} of the communication time cannot be matched across ranks.`),
      ),
    rows.length > 0 &&
      plainTable(["<Under", "<Operation", "<On", "Bytes", "Per launch", "transfer", "wait", "GB/s", "Bus GB/s", "<"], rows),
    collectivesInAll === 0 && el("p", "These ranks launch no communication kernel."),
    collectivesInAll > rows.length &&
      hint(`collectives.csv has ${grouped(collectivesInAll - rows.length)} more, which are shorter.`),
  );
}
