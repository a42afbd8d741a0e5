// A step over time: a rank's streams under its ranges, and several ranks aligned.

import { ALERT, chart, columnsOf, familyColour, INK, legend, marks, namedTicks, plainNumbers } from "./charts.js";
import {
  card,
  distinct,
  download,
  duration,
  el,
  fill,
  hint,
  least,
  most,
  notice,
  percent,
  plural,
  running,
  shortened,
  unitOf,
} from "./dom.js";
import { go, state } from "./state.js";
import { idleCard, stepOf } from "./step.js";
import { tableOf } from "./tree.js";

const MAX_RANGE_LANES = 4;
const MAX_STREAM_LANES = 24;
const LANE_HEIGHT = 30;
const LETTER_WIDTH = 6.6;
const RANGE = "#b9c8de";
const IDLE = "#c9ced6";
const CAUSES = {
  host: ["#f2c14e", "host outside CUDA"],
  launch: ["#f7e3ae", "host launching"],
  sync: ["#d9d2ee", "host waiting"],
  copy: ["#b5e0d2", "host copying"],
  allocator: ["#f0b3c4", "host allocating"],
  gpu: ["#f4a582", "critical kernels"],
  communication: ["#c7a6e0", "communication"],
};

// By `why`: a step's button, its card's title, and what a sentence says of it.
const STEPS = {
  asked: ["Asked for", "The step that was asked for", ""],
  typical: ["Typical", "A typical step", ", which has the median time,"],
  slowest: ["Slowest", "The slowest step", ", the slowest,"],
};

export function showTimeline(container, { world, shownRank, workload, title }) {
  const own = world.timelines.filter((timeline) => timeline.workload === workload);
  const stepAs = (why) => own.find((timeline) => timeline.why?.includes(why) && timeline.rank === shownRank.rank);
  const at = tableOf(shownRank.table).workloads.findIndex((each) => each.title === title);
  const choices = Object.keys(STEPS).filter((why) => why !== "asked" || stepAs(why));
  const why = choices.includes(state.step) ? state.step : choices[0];
  const button = (each) =>
    el("button", { type: "button", "aria-pressed": each === why, onclick: () => go({ step: each }) }, STEPS[each][0]);
  const hadFocus = container.contains(document.activeElement) && document.activeElement.ariaPressed;
  const whyNot = () => {
    if (at < 0) return "This rank did not run this workload.";
    if (why === "slowest" && !world.hasSlowest[shownRank.rank].includes(at))
      return "No kept step takes 5% longer than the typical one.";
    return "This timeline is left out to keep the page small. See the export below.";
  };
  fill(
    container,
    card(
      STEPS[why][1],
      at >= 0 && el("p.screen", choices.flatMap((each) => [button(each), " "])),
      stepAs(why) ? oneStep(eventsOf(world, stepAs(why), title), stepAs(why), why) : hint(whyNot()),
    ),
    idleCard(stepOf({ world, title })),
    world.traced > 1 &&
      card(
        "The ranks side by side",
        alignedRuns(
          world,
          own.filter((each) => !each.why),
          title,
        ),
      ),
    card("Open in Perfetto", exportControls(world)),
  );
  if (hadFocus) container.querySelector("[aria-pressed=true]")?.focus();
}

function eventsOf(world, timeline, title) {
  const table = tableOf(world.ranks.find(({ rank }) => rank === timeline.rank).table);
  const workload = table.workloads.findIndex((each) => each.title === title);
  const inTable = (id) => {
    const row = table.rowById.get(id);
    return { row, kernel: row.cells.find((cell) => cell.workload === workload).kernel };
  };
  const launches = timeline.leftOut ? ownLaunches(timeline) : timeline.row.map(inTable);
  return running(timeline.startStep).map((startNs, i) => {
    const start = (startNs + (timeline.offsetNs ?? 0)) / 1000;
    return { start, end: start + timeline.ns[i] / 1000, stream: timeline.stream[i], ...launches[i] };
  });
}

/** Of a step that is in no table. An event stays in `shared` of the previous one's ranges. */
function ownLaunches({ row, leftOut: { names, kernels, rows, shared } }) {
  let ranges = [];
  return row.map((id, i) => {
    const [label, family, name] = kernels[rows[id][0]];
    const path = rows[id][1].map((each) => names[each]);
    ranges = path.map((text, depth) => (depth < shared[i] && ranges[depth]?.text === text ? ranges[depth] : { text }));
    return { row: { label, path, ranges }, kernel: { family, name } };
  });
}

const kernelBar = ({ start, end, row, kernel }, lane) => ({
  lane,
  start,
  end,
  family: kernel.family,
  text: row.label,
  more: [row.path.join(" / "), shortened(kernel.name, 200)],
});

function oneStep(events, { times, run, leftOut, cut, lanes: more }, why) {
  const [timedUs, totalUs, spaceUs, idleInTimeUs, overlapUs, exchangingUs] = times;
  const [stepUs, idleUs] = [timedUs ?? totalUs, idleInTimeUs ?? spaceUs];
  if (!events.length) return hint("This step launches nothing.");
  const streams = distinct(events.map((event) => event.stream)).sort((a, b) => a - b);
  const laneOf = (stream) => (streams.indexOf(stream) < MAX_STREAM_LANES ? `stream ${stream}` : "other streams");
  const ranges = rangeBars(events);
  const betweenUs = stepUs - totalUs;
  const otherUs = spaceUs + Math.max(betweenUs, 0) - idleUs - exchangingUs;
  const gap = otherUs >= 0.05 || exchangingUs > 0 || betweenUs < 0 ? "gap" : "idle";
  const lanes = distinct([
    ...ranges.map((bar) => bar.lane),
    ...streams.map(laneOf),
    `${gap}, overlap`,
    ...Object.keys(more),
  ]);
  const bars = [...ranges, ...events.map((event) => kernelBar(event, laneOf(event.stream))), ...gapBars(events, gap)];
  const causes = causeBars(more, betweenUs > 0 ? -betweenUs : 0);
  bars.push(...causes);
  if (betweenUs > 0)
    bars.push({ lane: `${gap}, overlap`, start: -betweenUs, end: 0, colour: IDLE, text: "between steps", more: [] });
  return [
    el(
      "p",
      `Step ${run}${STEPS[why][2]} takes ${duration(stepUs)}, of which the GPU is idle for ${duration(idleUs)} `,
      `(${percent(idleUs / stepUs)}).`,
      leftOut && " It is left out of the means.",
      overlapUs <= -0.05 && ` Concurrent kernels overlap by ${duration(-overlapUs)}.`,
      betweenUs >= 0.05 &&
        ` ${duration(betweenUs)} pass between the previous step's end and this one's first kernel, at 0.`,
      betweenUs <= -0.05 &&
        ` It begins ${duration(-betweenUs)} before the previous step ends, which is no part of its time.`,
      exchangingUs >= 0.05 && ` The GPU also waits ${duration(exchangingUs)} for the host's communication.`,
      otherUs >= 0.05 &&
        betweenUs >= 0 &&
        ` For ${duration(otherUs)} of the gaps it works for other steps or outside the table, which is not drawn.`,
    ),
    cut && notice(`Only the step's first ${plural(events.length, "event")} are drawn.`),
    laneChart(`${STEPS[why][1]} by stream`, lanes, bars, [
      [IDLE, gap],
      [ALERT, "overlap"],
      ...distinct(causes.map((bar) => bar.cause)).map((cause) => CAUSES[cause]),
    ]),
    hint(
      "Drag to zoom in, and double-click to zoom out. A range spans its kernels on the GPU, from where the previous range ends. The host may already work on later steps.",
    ),
  ];
}

/** The host's lane and the critical path, from the step's start on. */
function causeBars(lanes, since) {
  return Object.entries(lanes)
    .flatMap(([lane, { texts, text, ns }]) =>
      ns.map(([start, length], i) => {
        const [cause, where] = texts[text[i]];
        const [colour, what] = CAUSES[cause];
        const bar = { lane, cause, colour, text: where || what, more: where ? [what] : [], isPlain: true };
        return { ...bar, start: Math.max(start / 1000, since), end: (start + length) / 1000 };
      }),
    )
    .filter((bar) => bar.end > bar.start);
}

/** Ranges whose kernels run side by side give way to the earlier one, to share a lane. None leaves its parent. */
function rangeBars(events, depth = 0, [from, to] = [0, Infinity]) {
  if (depth === MAX_RANGE_LANES) return [];
  const stretches = [];
  events.forEach((event, i) => {
    const range = event.row.ranges[depth];
    if (range && range !== events[i - 1]?.row.ranges[depth]) stretches.push([]);
    if (range) stretches.at(-1).push(event);
  });
  let reached = from;
  return stretches.flatMap((own) => {
    const start = Math.max(own[0].start, reached);
    const end = Math.min(most(own.map((event) => event.end)), to);
    if (end <= start) return [];
    reached = end;
    const { path } = own[0].row;
    const bar = {
      lane: `range ${depth + 1}`,
      start,
      end,
      colour: RANGE,
      text: path[depth],
      more: [path.slice(0, depth).join(" / ")],
    };
    return [bar, ...rangeBars(own, depth + 1, [start, end])];
  });
}

/** The stretches in which no kernel runs, and those in which several do. */
function gapBars(events, gap) {
  const edges = events
    .flatMap(({ start, end }) => [
      [start, 1],
      [end, -1],
    ])
    .sort((a, b) => a[0] - b[0]);
  const bars = [];
  let active = 0;
  edges.forEach(([start, change], i) => {
    active += change;
    const end = edges[i + 1]?.[0];
    if (active === 1 || !(end - start > 1e-4)) return;
    const [colour, text] = active ? [ALERT, `${active} at once`] : [IDLE, gap];
    bars.push({ lane: `${gap}, overlap`, start, end, colour, text, more: [], isThin: true });
  });
  return bars;
}

function alignedRuns(world, timelines, title) {
  if (timelines.length < 2)
    return hint("This page has no room for them, or only one of its ranks ran this workload. See the export below.");
  const laneOf = ({ rank }) => `rank ${rank}`;
  const bars = timelines.flatMap((each) => eventsOf(world, each, title).map((event) => kernelBar(event, laneOf(each))));
  const which = `Each rank's step ${distinct(timelines.map((each) => each.run)).join(" or ")}`;
  const loose = timelines.filter((each) => !each.aligned).map((each) => each.rank);
  return [
    loose.length === timelines.length
      ? el("p", `${which}, drawn from 0. They share no matched collective by which to align them.`)
      : [
          el("p", `${which}, shifted so that matched communication ends together. No clocks are compared.`),
          loose.length > 0 &&
            notice(`Rank ${loose.join(", ")} waits in no matched communication with the others, and is drawn from 0.`),
        ],
    timelines.length < world.traced && hint(`These are ${timelines.length} of ${plural(world.traced, "rank")}.`),
    timelines.some((each) => each.cut) && notice("Only the start of the step is drawn."),
    bars.length > 0 && laneChart("One step on several ranks", timelines.map(laneOf), bars, []),
  ];
}

function laneChart(description, lanes, bars, moreLegend) {
  const colours = new Map(
    distinct(bars.map((bar) => bar.family))
      .filter(Boolean)
      .map((f) => [f, familyColour(f)]),
  );
  const last = most(bars.map((bar) => bar.end)) || 1;
  const [scale, , unit] = last < 1e4 ? [1, 1, "µs"] : unitOf(last);
  const y = (bar) => -lanes.indexOf(bar.lane);
  const options = {
    height: 85 + LANE_HEIGHT * lanes.length,
    x_range: [least([0, ...bars.map((bar) => bar.start)]) / scale, last / scale],
    y_range: [0.5 - lanes.length, 0.5],
    x_axis_label: `${unit} from the first start`,
    tools: "xbox_zoom,xpan,xwheel_zoom,reset,save",
  };

  function draw(plot) {
    namedTicks(
      plot.yaxes[0],
      lanes.map((_, i) => -i),
      lanes,
    );
    plainNumbers(plot.xaxes[0]);
    plot.ygrids[0].visible = false;
    const colour = (bar) => bar.colour ?? colours.get(bar.family);
    const shape = {
      left: (bar) => bar.start / scale,
      right: (bar) => bar.end / scale,
      top: (bar) => y(bar) + (bar.isThin ? 0.2 : 0.4),
      bottom: (bar) => y(bar) - (bar.isThin ? 0.2 : 0.4),
      fill_color: colour,
      line_color: (bar) => (bar.isThin || bar.isPlain ? null : bar.colour ? INK : colour(bar)),
      line_width: 0.5,
    };
    const when = (bar) => `${duration(bar.end - bar.start)}, from ${duration(bar.start)}`;
    marks(plot, "quad", bars, shape, (bar) => [bar.text, when(bar), ...bar.more]);

    // Names are set in the bars that are wide enough at the current zoom.
    const text = { x: (item) => item.x, y: (item) => item.y, text: (item) => item.text };
    const names = marks(plot, "text", [], {
      ...text,
      text_baseline: "middle",
      text_color: "#10151b",
      text_font_size: "11px",
      x_offset: 3,
    });
    return (view) => {
      const update = () => {
        const [from, to] = [plot.x_range.start * scale, plot.x_range.end * scale];
        const items = bars.flatMap((bar) => {
          const start = Math.max(bar.start, from);
          const letters = Math.floor(
            (((Math.min(bar.end, to) - start) / (to - from)) * view.frame.bbox.width - 4) / LETTER_WIDTH,
          );
          return letters < 4 || bar.isThin ? [] : { x: start / scale, y: y(bar), text: shortened(bar.text, letters) };
        });
        names.data_source.data = columnsOf(items, text);
      };
      plot.x_range.change.connect(update);
      update();
    };
  }
  return [
    legend([...[...colours].map(([family, colour]) => [colour, family]), ...moreLegend]),
    chart(description, options, draw),
  ];
}

function exportControls({ export: { name, base64, workloadsLeftOut }, ranks, traced }) {
  const save = () =>
    download(
      name,
      Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)),
      "application/gzip",
    );
  const whose = ranks.length < traced ? `, on the ${ranks.length} notable ranks` : "";
  return [
    el(
      "p",
      base64
        ? el("button", { type: "button", onclick: save }, `Download ${name}`)
        : [el("a", { href: name }, name), ", beside this page."],
      ` Drop it on ui.perfetto.dev. It holds these steps of each workload${whose}.`,
    ),
    workloadsLeftOut > 0 && hint(`For its size, it leaves out the last ${plural(workloadsLeftOut, "workload")}.`),
  ];
}
