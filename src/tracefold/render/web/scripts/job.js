// The job at a glance: its ranks by stage and replica, and one step across them.

import { ALERT, chart, INK, legend, marks, namedTicks, plainNumbers, SERIES } from "./charts.js";
import { at, card, duration, el, grouped, hint, most, percent, sum, unitOf } from "./dom.js";

const MOST_NAMED_COLUMNS = 12;
const KIND_COLOURS = { transfer: "#8f6bd1", host: "#f2c14e" };
const ORDER = ["host", "compute", "transfer"];
const RANGE_COLOURS = [SERIES[0], SERIES[2], SERIES[6], SERIES[7]];

/** `linkTo(rank, text)` makes a link to the rank's table. */
export function jobCards(job, linkTo) {
  return job ? [at("job", layoutCard(job, linkTo)), job.lanes && stepCard(job)] : [];
}

function layoutCard({ rowName, sizes, stepUs, declined, cells: stored }, linkTo) {
  const cells = stored.map(([rank, row, computeUs, costUs, kind]) => ({ rank, row, computeUs, costUs, kind }));
  const rows = [...Map.groupBy(cells, (cell) => cell.row)].sort(([a], [b]) => a - b);
  const isDense = most(rows.map(([, own]) => own.length)) > MOST_NAMED_COLUMNS;
  const longest = most(cells.map((cell) => cell.computeUs)) || 1;
  function box({ rank, computeUs, costUs, kind }) {
    const cost =
      kind && `${kind.replace("_", " ")}, which costs ${duration(costUs)}: ${percent(costUs / stepUs)} of the step`;
    const link = linkTo(rank, isDense ? "" : [`rank ${rank}`, el("b", duration(computeUs))]);
    link.title = link.ariaLabel = `rank ${rank} computes for ${duration(computeUs)} a step${cost ? `; ${cost}` : ""}`;
    link.tabIndex = isDense && !kind ? -1 : 0;
    link.classList.toggle("blamed", Boolean(kind));
    link.style.setProperty("--share", percent(computeUs / longest, 1));
    return link;
  }
  const parts = Object.entries(sizes).map(([kind, size]) => `${kind} ${grouped(size)}`);
  return card(
    ["The job ", parts.length > 0 && el("span.muted", parts.join(" × "))],
    el(
      `div.job.${isDense ? "dense" : ""}`,
      rows.map(([row, own]) => [
        el("span.muted", rows.length > 1 ? `${rowName} ${row}` : "ranks"),
        el("div", own.map(box)),
      ]),
    ),
    hint(
      "A box is a rank, filled by its compute time per step. ",
      declined
        ? `What each costs is unknown, since ${declined}.`
        : cells.some((cell) => cell.kind)
          ? "The red ones hold the step up."
          : "No single rank holds the step up.",
    ),
  );
}

function stepCard({ lanes, critical }) {
  const lane = (rank) => -lanes.findIndex(([own]) => own === rank);
  const bars = lanes
    .flatMap(([rank, , own]) => own.map(([start, end, text, kind, busy]) => ({ rank, start, end, text, kind, busy })))
    .sort((a, b) => ORDER.indexOf(a.kind) - ORDER.indexOf(b.kind));
  const ranges = [
    ...Map.groupBy(
      bars.filter((bar) => bar.kind === "compute"),
      (bar) => bar.text,
    ),
  ];
  const timeOf = ([, own]) => sum(own.map((bar) => bar.end - bar.start));
  const texts = ranges
    .sort((a, b) => timeOf(b) - timeOf(a))
    .slice(0, RANGE_COLOURS.length)
    .map(([text]) => text);
  const colour = (bar) => KIND_COLOURS[bar.kind] ?? RANGE_COLOURS[texts.indexOf(bar.text)] ?? INK;
  const last = most(bars.map((bar) => bar.end)) || 1;
  const [unitUs, , unit] = unitOf(last / 1000);
  const scale = 1000 * unitUs;
  const options = {
    height: 85 + 34 * lanes.length,
    x_range: [0, last / scale],
    y_range: [0.5 - lanes.length, 0.5],
    x_axis_label: `${unit} from the step's start`,
    tools: "xbox_zoom,xpan,xwheel_zoom,reset,save",
  };
  function draw(plot) {
    const names = lanes.map(([rank, stage]) => `${stage === null ? "" : `stage ${stage}, `}rank ${rank}`);
    namedTicks(
      plot.yaxes[0],
      lanes.map((_, i) => -i),
      names,
    );
    plainNumbers(plot.xaxes[0]);
    plot.ygrids[0].visible = false;
    const shape = {
      left: (bar) => bar.start / scale,
      right: (bar) => bar.end / scale,
      top: (bar) => lane(bar.rank) + (bar.kind === "host" ? 0 : 0.36),
      bottom: (bar) => lane(bar.rank) - 0.22,
      fill_color: colour,
      fill_alpha: 0.75,
      line_color: colour,
    };
    marks(plot, "quad", bars, shape, (bar) => [
      bar.text,
      `${duration(bar.busy / 1000)} on ${bar.kind === "host" ? "the host of " : ""}rank ${bar.rank}`,
    ]);
    const stretch = {
      x0: ([, start]) => start / scale,
      x1: ([, , end]) => end / scale,
      y0: ([rank]) => lane(rank) - 0.33,
    };
    marks(plot, "segment", critical, { ...stretch, y1: stretch.y0, line_color: ALERT, line_width: 4 });
  }
  return card(
    "A step across the ranks",
    legend([
      ...texts.map((text, i) => [RANGE_COLOURS[i], text]),
      ...(ranges.length > texts.length ? [[INK, "other compute"]] : []),
      [KIND_COLOURS.transfer, "transfer"],
      ...(bars[0]?.kind === "host" ? [[KIND_COLOURS.host, "host work on the critical path"]] : []),
      [ALERT, "critical path"],
    ]),
    chart("A replayed step across the ranks", options, draw),
    hint(
      "As replayed, on the ranks that set the pace. Where a lane is empty, its GPU waits for its own host or for another rank. ",
      "Only shorter work on the critical path, underlined in red, shortens the step.",
    ),
  );
}
