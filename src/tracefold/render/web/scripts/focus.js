// The rows that a link points at, and their sum, which is the figure beside the link.

import { duration, el, kernelsShare, micros, plural, shortPath } from "./dom.js";
import { layerOf, patternOf } from "./selection.js";
import { ownTimesOf } from "./tree.js";

const isRare = (table, cell) => cell.present < table.workloads[cell.workload].steps;
export const isInSomeRuns = (table, row) => row.cells.some((cell) => isRare(table, cell));

/**
 * From `some-runs`, or the JSON of page/evidence.py's `focus_on`: its rows, and the depth of the
 * nodes to mark, which is Infinity for kernels at any depth.
 */
export function parseFocus(table, text, workload) {
  if (text === "some-runs") {
    const rows = table.rows.filter((row) => row.cells.some((cell) => cell.workload === workload && isRare(table, cell)));
    return { rows: new Set(rows), depth: Infinity, text: "that only some steps launch", only: text };
  }
  let path, label, only;
  try {
    [path, label, only] = JSON.parse(text);
    path = path.map(String);
  } catch {
    return null;
  }
  const isDirect = label != null || only != null;
  const isOfKind = (row) => (row.cells[0].kernel.family === "communication") === (only === "communication");
  const isIt = (row, own) =>
    !isDirect || (own.length === path.length && (label == null ? isOfKind(row) : row.label === label));
  const under = (same, pathOf = (own) => own) =>
    table.rows.filter((row) => {
      const own = pathOf(row.path);
      return isIt(row, own) && path.every((name, depth) => same(name, own[depth] ?? ""));
    });
  const isAlike = (a, b) => a === b || standsFor(a, b) || standsFor(b, a);
  // A fix names layers, without the operators' own ranges.
  const rows = new Set([under(isAlike), under(lacksOnlyNumbers), under(isAlike, layerOf)].find((each) => each.length));
  const kernels = label ?? (isDirect ? `its own ${only} kernels` : []);
  return { rows, depth: label == null ? path.length + isDirect : Infinity, text: [...path, kernels].flat().join(" / "), only };
}

const patterns = new Map();

function standsFor(starred, name) {
  if (!starred.includes("*")) return false;
  if (!patterns.has(starred)) patterns.set(starred, new RegExp(`^${patternOf(starred)}$`));
  return patterns.get(starred).test(name);
}

/** Across ranks, a name loses the numbers that each rank has its own of: `expert 3` is `expert`. */
function lacksOnlyNumbers(shorter, name) {
  const parts = (text) => text.match(/0x[0-9a-f]+|\d+|[^\s_#:=.()[\]-]/g) ?? [];
  const isNumber = (part = "") => /^[\d*]/.test(part);
  const wanted = parts(shorter);
  let found = 0;
  for (const part of parts(name)) {
    const next = wanted[found];
    if (part === next || ([part, next].includes("*") && isNumber(part) && isNumber(next))) found++;
    else if (!isNumber(part)) return false;
  }
  return found === wanted.length && name !== "";
}

/** What the marked rows come to in one workload. Folds may spread them over several lines. */
export function focusSum(table, { rows, text, only }, workload) {
  const cellsOf = (among) => among.flatMap((row) => row.cells).filter((cell) => cell.workload === workload);
  const [own, { title, steps }] = [cellsOf([...rows]), table.workloads[workload]];
  const where = table.workloads.length > 1 ? ` in ${title}` : "";
  if (!own.length) return `${shortPath(text)} is not launched${where}.`;
  if (only === "some-runs")
    return [
      el("b", `${own.length} of ${plural(cellsOf(table.rows).length, "row")}`),
      `${where} occur in only some steps.`,
    ];
  const name = shortPath(text) + where;
  if (only === "spread") {
    const cell = own.filter((each) => each.present === steps).reduce((a, b) => (b.stdUs > a.stdUs ? b : a), own[0]);
    return [
      `${name}, where it varies most: `,
      el("b", duration(cell.ns / steps / 1000)),
      `, with a standard deviation of ${duration(cell.stdUs)}.`,
    ];
  }
  const us = ownTimesOf(table, [...rows])[workload];
  return [
    `${name}: `,
    el("b", duration(us)),
    us >= 1000 && ` (${micros(us)} µs)`,
    own.length > 1 && ` summed over ${plural(own.length, "row")}`,
    `, ${kernelsShare(us / table.stepUs[workload])} of the step.`,
  ];
}
