// What opens under a row: its kernels' full names, operators and launch shapes, and its spread.

import {
  distinct,
  el,
  figuresOrWhole,
  hint,
  kernelsShare,
  least,
  micros,
  most,
  plainTable,
  shortened,
  sum,
  swatch,
} from "./dom.js";
import { ownTimesOf, timesOf } from "./tree.js";

const MAX_NAMES = 8;

/** Each repeat's time, by workload, among the repeats that the workload launches. */
export function repeatTimes(table, node, matches) {
  const each = node.members.map((member) => timesOf(table, member.rows, matches));
  return table.workloads.map((_, workload) =>
    each.map((times, i) => ({ us: times[workload], index: i })).filter(({ us }) => us !== null),
  );
}

/** By the ranges in which the repeats differ, or else by its number. */
function repeatName({ members, depth }, index) {
  const rangesOf = (member) => member.rows[0].ranges.slice(0, depth);
  const parts = rangesOf(members[index]).flatMap((range, level) => {
    const differs = (key) => members.some((member) => rangesOf(member)[level]?.[key] !== range[key]);
    return differs("name") ? range.name : differs("turn") ? `${range.name} no. ${range.turn}` : [];
  });
  return parts.join(" / ") || `no. ${index + 1}`;
}

export function rowDetail(table, node, matches) {
  const cells = node.rows.flatMap((row) => row.cells).filter(matches);
  const byWorkload = Map.groupBy(cells, (cell) => cell.workload);
  const names = node.children ? [] : distinct(cells.map((cell) => cell.kernel));
  const callers = node.children ? [] : distinct(cells.map((cell) => cell.caller)).filter((each) => each.some(Boolean));
  const isRepeated = node.members?.length > 1;
  const repeats = isRepeated && repeatTimes(table, node, matches);
  const times = timesOf(table, node.rows, matches);
  const ownTimes = ownTimesOf(table, node.rows, matches);
  const startsEarly = times.some((us, workload) => micros(us) !== micros(ownTimes[workload]));
  const stepsOf = (workload) => table.workloads[workload].steps;
  const few = (values) => shortened(distinct(values).filter(Boolean).join("; "), 120) || null;

  const columns = [
    ["<Workload", (own, p) => table.workloads[p].title],
    ["µs per step", (own, p) => micros(times[p])],
    startsEarly && ["After the kernel before it, µs", (own, p) => micros(ownTimes[p])],
    ["Of the step", (own, p) => kernelsShare(ownTimes[p] / table.stepUs[p], 1)],
    cells.some((cell) => cell.criticalUs !== null) && [
      "On the critical path, µs",
      (own) => (own[0].criticalUs === null ? null : micros(sum(own.map((cell) => cell.criticalUs)))),
    ],
    ["Launches", (own, p) => figuresOrWhole(sum(own.map((cell) => cell.calls)) / stepsOf(p))],
    isRepeated && ["Each repeat, µs", (own, p) => repeatSpread(repeats[p])],
    isRepeated && [
      "<Longest repeat",
      (own, p) => repeatName(node, repeats[p].reduce((a, b) => (b.us > a.us ? b : a)).index),
    ],
    !node.children && [
      "Std over steps, µs",
      (own) =>
        between(
          own.map((cell) => cell.stdUs),
          (us) => us.toFixed(2),
        ),
    ],
    !node.children && [
      "In steps",
      (own, p) =>
        `${between(
          own.map((cell) => cell.present),
          String,
        )} of ${stepsOf(p)}`,
    ],
    !node.children && ["<Launch shape", (own) => few(own.map((cell) => cell.shape))],
    names.length > 1 && ["<Kernel", (own) => few(own.map((cell) => `[${names.indexOf(cell.kernel) + 1}]`))],
  ].filter(Boolean);
  const workloads = [...byWorkload].sort(([a], [b]) => a - b);

  const place = node.rows[0][isRepeated ? "plainPath" : "path"].slice(0, node.isBlock ? node.depth : node.depth - 1);
  return el(
    "div.detail",
    el("p", el("b", [...place, node.name].join(" / "))),
    node.among && hint(`Of the ${node.among.length} repeats, these are no. ${shortened(placesAmong(node), 300)}.`),
    callers
      .slice(0, MAX_NAMES)
      .map(([operator, shapes, dtype, source, modules]) =>
        el(
          "p",
          operator && el("b", operator),
          ` ${shapes} ${dtype} `,
          source && ["from ", el("code", source)],
          modules && [", fusing ", el("code", modules)],
        ),
      ),
    callers.length > MAX_NAMES && hint(`${callers.length - MAX_NAMES} more operators or shapes are in kernels.parquet.`),
    names
      .slice(0, MAX_NAMES)
      .map(({ name, family }, i) =>
        el("p", names.length > 1 && `[${i + 1}] `, swatch(family), `${family} `, el("code", name)),
      ),
    names.length > MAX_NAMES && hint(`${names.length - MAX_NAMES} more names are in kernels.parquet.`),
    plainTable(
      columns.map(([heading]) => heading),
      workloads.map(([workload, own]) => columns.map(([, value]) => value(own, workload))),
    ),
  );
}

function placesAmong({ among, repeats }) {
  const own = new Set(repeats);
  return among.flatMap((layer, i) => (own.has(layer) ? i + 1 : [])).join(", ");
}

export function between(values, text) {
  const known = values.filter((value) => value !== null);
  return known.length ? distinct([least(known), most(known)].map((value) => text(value))).join("–") : null;
}

function repeatSpread(repeats) {
  const times = repeats.map(({ us }) => us);
  return `${micros(sum(times) / times.length)} (${between(times, micros)}) ×${times.length}`;
}
