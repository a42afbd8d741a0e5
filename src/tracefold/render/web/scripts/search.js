// Which cells a search matches, and the matches as CSV.

import { distinct, fixed, tenths } from "./dom.js";
import { linesUnder } from "./fold.js";
import { EVERYTHING, readTerms, rowOf, selects, undecorated } from "./selection.js";

// Lines that only folding makes: `Mamba + Attention`, `A block of 59 kernels`, `Layer kind 2`, `Layer no. 41`.
const OF_A_FOLD = / \+ |A block of \d| kind \d| no\. \d/;
const MOST_NEAR = 3;
const LEAST_LIKENESS = 0.5;

/** A test's `closing` are the rows under the table that it names. `near` are names like a term that finds nothing. */
export function parseSearch(table, text = "", isFolded = true) {
  if (!text.trim()) return { tests: [], matches: () => true };
  const { kernels, closing, rows } = (table.searched ??= searched(table));
  const tests = readTerms(text, rows).map((term) => {
    const among = (each) => {
      const chosen = selects(term, each);
      return each.filter((_, i) => chosen[i]);
    };
    let cells = new Set(among(kernels).map(({ cell }) => cell));
    if (!cells.size && OF_A_FOLD.test(term.text)) cells = cellsOfLines(table, undecorated(term.text), isFolded);
    const named = term.text === EVERYTHING ? [] : among(closing).map(({ name }) => name);
    const near = cells.size || named.length ? [] : nearNames(table, term.text);
    return { term: term.text, near, closing: named, isFound: cells.size > 0, matches: (cell) => cells.has(cell) };
  });
  return { tests, matches: (cell) => !tests.length || tests.some((test) => test.matches(cell)) };
}

/** The names that have most pairs of letters in common with the text. */
function nearNames(table, text) {
  const pairsOf = (name) => new Set(Array.from(name.slice(1), (_, i) => name.slice(i, i + 2).toLowerCase()));
  const wanted = pairsOf(text);
  const likeness = (pairs) => (2 * [...pairs].filter((pair) => wanted.has(pair)).length) / (pairs.size + wanted.size);
  const names = table.rows.flatMap((row) => [...row.plainPath, row.label, `family:${row.cells[0].kernel.family}`]);
  const near = distinct(names)
    .map((name) => [name, likeness(pairsOf(name))])
    .filter(([, share]) => share >= LEAST_LIKENESS)
    .sort((a, b) => b[1] - a[1]);
  return near.slice(0, MOST_NEAR).map(([name]) => name);
}

/** The cells in launch order, a workload after another. Repeats share their row. */
function searched(table) {
  const rows = new Map();
  const cells = table.rows.flatMap((row) => row.cells).sort((a, b) => a.workload - b.workload);
  const kernels = cells.map((cell) => {
    const [{ path }, { label, name, family }] = [cell.row, cell.kernel];
    if (!rows.has(path)) rows.set(path, new Map());
    const own = rows.get(path);
    if (!own.has(cell.kernel)) own.set(cell.kernel, rowOf(path, label, name, family));
    return { cell, row: own.get(cell.kernel), shared: cell.shared };
  });
  const closing = Object.keys(table.closing).map((name) => ({ name, row: rowOf([], name), shared: 0 }));
  return { kernels, closing, rows: distinct([...kernels, ...closing].map(({ row }) => row)) };
}

function cellsOfLines(table, text, isFolded) {
  const lines = [...linesUnder(table.root, "", isFolded)];
  const wanted = ` / ${text.replace(/^\/ /, "")}`;
  const fromTheTop = text.includes("/ ") ? lines.filter(({ path }) => path === wanted) : [];
  const found = fromTheTop.length ? fromTheTop : lines.filter(({ path }) => path.endsWith(wanted));
  return new Set(found.flatMap(({ node }) => node.rows.flatMap((row) => row.cells)));
}

/** The format of report_np*_rank*.csv, whose very content this is without a search and in µs. */
export function tableCsv(table, search, inUnit, timesOf, closing, isPercent) {
  // One row of a deep model is a tiny share, and the shares should still add up.
  const text = (value) => (isPercent ? fixed(value, 4) : tenths(value));
  const field = (text) => {
    const safe = /^ *[=+\-@\t\r]/.test(text) ? `'${text}` : text;
    return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const lines = [[isPercent ? "% of the step time" : "", ...table.workloads.map((workload) => field(workload.title))]];
  const add = (depth, name, times) =>
    lines.push([
      field("|--".repeat(depth) + name),
      ...table.workloads.map((_, workload) => (times ? text(inUnit(times[workload] ?? 0, workload) ?? 0) : "")),
    ]);
  let above = [];
  for (const row of table.rows.filter((each) => each.cells.some(search.matches))) {
    let depth = 0;
    while (depth < row.path.length && row.path[depth] === above[depth]) depth++;
    for (; depth < row.path.length; depth++) add(depth, row.path[depth], null);
    add(depth, row.label, timesOf([row], search.matches));
    above = row.path;
  }
  if (search.tests.length) add(0, "Matches", timesOf(table.rows, search.matches));
  const names = search.tests.length
    ? distinct(search.tests.flatMap((test) => test.closing))
    : ["Overlap", "Space", "Total"];
  for (const name of names) add(0, name, closing[name]);
  return lines.map((line) => `${line.join(",")}\n`).join("");
}
