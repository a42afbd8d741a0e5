// The layers of one workload under the GPU's roof.

import { ALERT, chart, INK, legend, logTicks, marks, SERIES } from "./charts.js";
import {
  card,
  DATA,
  distinct,
  duration,
  el,
  figures,
  fill,
  hint,
  least,
  micros,
  most,
  notice,
  percent,
  plainTable,
  shortened,
  shortPath,
} from "./dom.js";
import { efficiencyCards } from "./efficiency.js";
import { sortable } from "./sort.js";

const MAX_ROOFLINE_ROWS = 40;
const MAX_DOUBTFUL_ROWS = 10;
const NUMBERED_POINTS = 12;
const BOUNDS = { compute: "#3b7dd8", memory: "#e8833a" };

export function showRoofline(container, { world, title }) {
  const isHere = (each) => each.world_size === world.size && each.workload === title;
  const [step, counters] = efficiencyCards(isHere, world.traced);
  if (!DATA.roofline) {
    const how = [
      "These traces do not say how much work each layer does. To get a roofline, give ",
      el("code", "record_shapes=True"),
      " to PyTorch's profiler. On an NVIDIA GPU, tracefold's own capture counts the work too; see docs/rooflines.md.",
    ];
    return fill(container, step, counters, card("Roofline", el("p", how)));
  }
  const { roofs, leftOut, warnings } = DATA.roofline;
  const layers = DATA.roofline.layers.filter(isHere);
  const points = DATA.roofline.points
    .filter(isHere)
    .sort((a, b) => (b.saving_us ?? 0) - (a.saving_us ?? 0))
    .map((point, i) => ({ ...point, number: i + 1 }));
  const placed = points.filter((point) => point.is_drawn);
  const listed = listedPoints(points);
  const rows = listed.map((point) => [
    [el("span.muted", `${point.number}.\u00a0`), el("span", { title: point.path }, point.label)],
    point.label.endsWith(point.operation) ? "" : abridged("span", point.operation),
    abridged("span.muted", point.kernels ?? ""),
    micros(point.time_us),
    figures(point.tflops),
    figures(point.tbps),
    point.bound,
    point.above_roof ? el("span.warning", percent(point.efficiency)) : percent(point.efficiency),
    micros(point.saving_us),
    abridged("span.muted", [point.above_roof && "above the roof", point.note].filter(Boolean).join("; ")),
  ]);
  const roofColour = (n) => (roofs.length > 1 ? SERIES[(n + 2) % SERIES.length] : INK);
  fill(
    container,
    warnings.map((warning) => notice(warning)),
    step,
    card(
      world.traced > 1 ? ["Roofline ", el("span.muted", "mean over ranks")] : "Roofline",
      placed.length
        ? [
            legend([
              ...roofs.map((roof, n) => [roofColour(n), roofText(roof)]),
              ...Object.entries(BOUNDS)
                .filter(([bound]) => placed.some((point) => point.bound === bound))
                .map(([bound, colour]) => [colour, `${bound}-bound`]),
              ...(placed.some((point) => point.above_roof)
                ? [[ALERT, "above the roof: the counts or the peak are wrong, or a cache served it"]]
                : []),
            ]),
            rooflineChart(placed, roofs, roofColour),
            hint(
              "A point's area grows with its time. Hover for its figures; the numbers are those of the table of points. Those with next to no arithmetic are in the table only.",
            ),
          ]
        : el("p", "No layer of this workload has both a known work and a known traffic."),
    ),
    layers.length > 0 && savingsCard(layers),
    counters,
    card(
      "The points",
      sortable(
        plainTable(
          [
            "<Layer",
            "<Operation",
            "<Kernels",
            "µs per step",
            "TFLOP/s",
            "TB/s",
            "<Roof",
            "Of the roof",
            "Saving, µs",
            "<Note",
          ],
          rows,
          listed.map((point) => point.is_named && "above"),
        ),
      ),
      (leftOut > 0 || points.length > rows.length) && hint("Smaller points are left out; roofline.csv has all."),
    ),
  );
}

const abridged = (tag, text) => el(tag, { title: text }, shortened(text, 110));

/** Points with no saving come last, but findings name the longest and those far above the roof. */
function listedPoints(points) {
  const largest = (among, key) => among.toSorted((a, b) => b[key] - a[key]).slice(0, MAX_DOUBTFUL_ROWS);
  const doubtful = points.filter((point) => point.saving_us === null);
  const above = doubtful.filter((point) => point.above_roof);
  const named = new Set([...largest(doubtful, "time_us"), ...largest(above, "efficiency")]);
  return points.filter((point) => point.number <= MAX_ROOFLINE_ROWS || named.has(point) || point.is_named);
}

function savingsCard(layers) {
  const isPartial = layers.some((layer) => micros(layer.placed_us) !== micros(layer.time_us));
  const columns = [
    ["<Layer", (layer) => el("span", { title: layer.path }, shortPath(layer.path))],
    ["Per step", (layer) => duration(layer.time_us)],
    isPartial && ["Of it judged", (layer) => duration(layer.placed_us)],
    ["<Roof", (layer) => layer.bound],
    ["Of the roof", (layer) => percent(layer.efficiency)],
    ["Saving", (layer) => duration(layer.saving_us)],
  ].filter(Boolean);
  return card(
    "Where reaching the roof would save most",
    sortable(
      plainTable(
        columns.map(([heading]) => heading),
        layers.map((layer) => columns.map(([, value]) => value(layer))),
      ),
    ),
    hint(
      "A layer is the sum of its points. ",
      isPartial && "Only those with a known work, and not above the roof, are judged. ",
      "roofline_layers.csv ranks all.",
    ),
  );
}

function roofText({ gpu, dtypes, tflops, tbps }) {
  const peaks = [
    tflops && `${figures(tflops.value, 5)} TFLOP/s ${dtypes.join(", ")}`,
    tbps && `${figures(tbps.value, 4)} TB/s`,
  ];
  return `${gpu ?? "roof"}: ${peaks.filter(Boolean).join(", ")} (${distinct([tflops?.origin, tbps?.origin].filter(Boolean)).join(", ")})`;
}

function rooflineChart(points, roofs, roofColour) {
  const ridges = roofs.filter((roof) => roof.tflops && roof.tbps).map((roof) => roof.tflops.value / roof.tbps.value);
  const xs = [...points.map((point) => point.intensity), ...ridges];
  const ys = [...points.map((point) => point.tflops), ...roofs.flatMap((roof) => roof.tflops?.value ?? [])];
  const [left, right] = [least(xs) / 2, most(xs) * 3];
  const options = {
    height: 420,
    x_axis_type: "log",
    y_axis_type: "log",
    x_range: [left, right],
    y_range: [least(ys) / 5, most(ys) * 2],
    x_axis_label: "FLOP per byte",
    y_axis_label: "TFLOP/s",
  };
  return chart("Roofline; the table below has its points", options, (plot) => {
    for (const axis of [plot.xaxes[0], plot.yaxes[0]]) logTicks(axis);
    roofs.forEach((roof, n) => {
      const [peak, slope] = [roof.tflops?.value ?? Infinity, roof.tbps?.value ?? Infinity];
      const corners = roof.tflops && roof.tbps ? [left, peak / slope, right] : [left, right];
      const shape = { x: (x) => x, y: (x) => Math.min(peak, slope * x), line_color: roofColour(n), line_width: 2 };
      marks(plot, "line", corners, { ...shape, line_dash: roof.judges ? "solid" : "dashed" });
    });
    const longest = most(points.map((point) => point.time_us));
    const size = (point) => 7 + 21 * Math.sqrt(point.time_us / longest);
    const place = { x: (point) => point.intensity, y: (point) => point.tflops };
    const colour = (point) => (point.above_roof ? ALERT : (BOUNDS[point.bound] ?? INK));
    marks(
      plot,
      "scatter",
      points,
      { ...place, size, fill_color: colour, fill_alpha: 0.65, line_color: colour },
      (point) => [
        point.label,
        point.path !== point.label && point.path,
        [point.operation, point.dtype].filter(Boolean).join(", "),
        `${duration(point.time_us)} per step: ${figures(point.tflops)} TFLOP/s, ${figures(point.tbps)} TB/s`,
        point.bound && `${percent(point.efficiency)} of the ${point.bound} roof`,
        point.saving_us !== null && `At the roof it would save ${duration(point.saving_us)} a step.`,
      ],
    );
    const labelled = points.filter((point) => point.number <= NUMBERED_POINTS);
    const apart = (a, b, key, [from, to]) => Math.abs(Math.log(a[key] / b[key]) / Math.log(to / from));
    const isNear = (a, b) =>
      apart(a, b, "intensity", options.x_range) < (b.number <= NUMBERED_POINTS ? 0.12 : 0.06) &&
      apart(a, b, "tflops", options.y_range) < 0.1;
    const hasRoom = (point) => !points.some((other) => other !== point && isNear(point, other));
    const isCovered = (point) =>
      labelled.some(
        (other) =>
          other.number < point.number &&
          apart(point, other, "intensity", options.x_range) < 0.01 &&
          apart(point, other, "tflops", options.y_range) < 0.04,
      );
    marks(
      plot,
      "text",
      labelled.filter((point) => !isCovered(point)),
      {
        ...place,
        text: (point) => (hasRoom(point) ? `${point.number}. ${shortened(point.label, 18)}` : String(point.number)),
        y_offset: (point) => size(point) / 2 + 2,
        text_align: "center",
        text_baseline: "top",
        text_color: INK,
        text_font_size: "12px",
      },
    );
  });
}
