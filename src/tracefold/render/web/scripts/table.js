// The aligned table: its controls, the lines that are open, and the keys that move through them.

import { at, download, el, fill, fine, grouped, hint, micros, notice, plural, swatch } from "./dom.js";
import { focusSum, isInSomeRuns, parseFocus } from "./focus.js";
import { foldedChildren, numbersOf } from "./fold.js";
import { parseSearch, tableCsv } from "./search.js";
import { go, hasModifier, isTyping, listed, render, state, toggled } from "./state.js";
import { between, repeatTimes, rowDetail } from "./table_detail.js";
import { tableHead } from "./table_head.js";
import { closingOf, ownTimesOf, timesOf } from "./tree.js";

// Levels open by default for as long as the table stays within about two screens.
const COMFORTABLE_LINES = 70;
const CELLS_AT_ONCE = 12_000;
const CLOSING_HELP = {
  Overlap: "time counted more than once",
  Space: "gaps between kernels",
  Total: "first start to last end",
  "Between steps": "from the previous step's end; below 0 where steps overlap",
  "First-step correction": "a step with none before it has a Total, but no step time",
  "Step time": "from one step's end to the next one's",
};

/** Returns show(table, name, title of the workload), which draws that table as the state asks. */
export function tablePanel(container) {
  let table,
    name,
    search,
    kernelsUs,
    isPrinting,
    lines = [],
    batches = 1;
  const inUnit = (us, workload) => (state.unit !== "percent" ? us : (100 * us) / table.stepUs[workload] || 0);
  const matchingTimes = (rows, matches) => (state.unit === "percent" ? ownTimesOf : timesOf)(table, rows, matches);
  const closing = () => closingOf(table, state.unit === "percent");
  const csv = () => tableCsv(table, search, inUnit, matchingTimes, closing(), state.unit === "percent");
  const button = (text, onclick, title) => el("button", { type: "button", onclick, title }, text);

  const input = el("input", {
    type: "search",
    placeholder: "Search and sum: Attention, layers.*.mlp, family:gemm",
    "aria-label": "Search and sum",
    oninput: () => go({ q: input.value, flip: null, focus: null }),
    onkeydown: (event) => {
      if (!["ArrowDown", "Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      (lines[0]?.element ?? units[0]).focus();
    },
  });
  const units = [
    button("µs", () => go({ unit: null })),
    button("%", () => go({ unit: "percent" }), "Percent of the step time"),
  ];
  const folds = button("Fold repeats", () => go({ fold: state.fold ? null : "off", flip: null, each: null }));
  const status = el("span.muted", { role: "status" });
  const notes = el("div");
  const grid = el("table.tree", { role: "treegrid", "aria-label": "Time per step", onkeydown: onKey });
  fill(
    container,
    el(
      "div.toolbar.screen",
      input,
      el("span.joined", { role: "group", "aria-label": "Unit" }, units),
      folds,
      el(
        "span.joined",
        button("Expand all", () => go({ open: "all", flip: null })),
        button("Collapse all", () => go({ open: "none", flip: null, each: null, focus: null })),
      ),
      el(
        "span.joined",
        button("Copy CSV", copy, "Every matching row, unfolded"),
        button("Download CSV", () => download(`${name}.csv`, csv(), "text/csv"), "Every matching row, unfolded"),
      ),
      status,
    ),
    notes,
    hint(
      "Rows marked ×N are sums over N repeats. A dash means not launched. ",
      el("span.screen", "Click a time for full names, launch shapes and spread."),
    ),
    grid,
    el("p.muted.screen", "Keys: / searches, the arrows move and open, Enter shows details, E shows each repeat."),
  );
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || container.hidden || isTyping(event) || hasModifier(event)) return;
    event.preventDefault();
    input.focus();
  });

  // Paper has no button for more lines.
  for (const type of ["beforeprint", "afterprint"]) {
    const draw = () => {
      isPrinting = type === "beforeprint";
      if (!container.hidden) render();
    };
    addEventListener(type, draw, { capture: true });
  }

  // The clipboard API is missing on pages served by plain http, as from a login node.
  function copy() {
    const put = (event) => {
      event.clipboardData.setData("text/plain", csv());
      event.preventDefault();
    };
    document.addEventListener("copy", put, { once: true });
    status.textContent = document.execCommand("copy") ? "Copied." : "The browser refused; download it instead.";
    document.removeEventListener("copy", put);
  }

  function onKey(event) {
    if (event.target.dataset.at && event.key.startsWith("Arrow")) {
      event.preventDefault();
      return lines.find((line) => line.isMarked).element.focus();
    }
    const index = lines.findIndex((line) => line.element === event.target);
    if (index < 0 || hasModifier(event)) return;
    const line = lines[index];
    const move = (other) => other?.element?.focus();
    const action = {
      ArrowDown: () => move(lines[index + 1]),
      ArrowUp: () => (index ? move(lines[index - 1]) : input.focus()),
      Home: () => move(lines[0]),
      End: () => move(lines.findLast((each) => each.element)),
      ArrowRight: () => line.node.children && (line.isOpen ? move(lines[index + 1]) : flip(line)),
      ArrowLeft: () => (line.isOpen ? flip(line) : move(line.parent)),
      " ": () => (line.node.children ? flip(line) : select(line)),
      Enter: () => select(line),
      Escape: () => go({ row: null }),
      e: () => line.node.repeats && unfold(line),
    }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  const flip = (line) => go(toggled("flip", line.id));
  const select = (line) => go({ row: state.row === line.id ? null : line.id });

  function unfold(line) {
    const changes = toggled("each", line.id);
    go(line.isOpen || line.showsEach ? changes : { ...changes, ...toggled("flip", line.id) });
  }

  function valueCells(times, spreads) {
    return times.map((us, workload) => {
      if (us === null) return el("td.absent", { title: "Not launched in this workload" }, "–");
      const text = (value) => (state.unit === "percent" ? `${fine(inUnit(value, workload))}%` : micros(value));
      const spread = spreads?.[workload].map((repeat) => repeat.us);
      const cell = el("td", el("span", text(us)), spread?.length > 1 && el("small", `${between(spread, text)} each`));
      cell.style.setProperty("--share", us / kernelsUs[workload] || 0);
      return cell;
    });
  }

  function lineElement(line) {
    const { node, level } = line;
    const repeats = node.repeats?.length > 1 && node.repeats.length;
    const { family } = node.rows[0].cells[0].kernel;
    const onclick = (event) => {
      if (event.target.closest("button")) unfold(line);
      else if (node.children && event.target.closest("th")) flip(line);
      else select(line);
    };
    const title = line.showsEach ? "Fold the repeats" : "Show each repeat";
    const label = el(
      "th.name",
      { scope: "row", title: node.name },
      node.children ? el("i.twisty") : swatch(family),
      el("span.label", node.name),
      (line.remark ?? node.remark) && el("span.muted", ` ${line.remark ?? node.remark}`),
      !repeats && node.members?.length > 1 && el("span.muted", ` ×${node.members.length}`),
      !node.children && node.rows.some((row) => isInSomeRuns(table, row)) && el("span.muted", " in some steps"),
      repeats &&
        el("button.count", { type: "button", tabindex: -1, title, "aria-pressed": line.showsEach }, `×${repeats}`),
    );
    label.style.setProperty("--level", level);
    const attributes = {
      tabindex: -1,
      "data-id": line.id,
      "aria-level": level + 1,
      "aria-expanded": node.children || line.showsEach ? line.isOpen : null,
      "aria-selected": state.row === line.id,
      onclick,
    };
    const spreads = repeats && repeatTimes(table, node, search.matches);
    const cells = valueCells(matchingTimes(node.rows, search.matches), spreads || null);
    line.element = el(
      `tr.${node.children ? "range" : `kernel.${family}`}.${line.isMarked ? "marked" : ""}`,
      attributes,
      label,
      cells,
    );
    return [line.element, state.row === line.id && wideRow(rowDetail(table, node, search.matches))];
  }

  const wideRow = (content) => el("tr.wide", el("td", { colspan: table.workloads.length + 1 }, content));

  function plainRow(kind, text, help, times) {
    const label = el("th.name", { scope: "row" }, el("span.label", text), help && el("span.muted", ` ${help}`));
    return el(`tr.${kind}`, label, valueCells(times));
  }

  function sumRows() {
    const all = search.tests.length > 1 ? [["All matches, each row once", search.matches]] : [];
    const tests = search.tests.filter((test) => test.isFound || !test.closing.length);
    const help = (near) => near?.length > 0 && `Did you mean ${near.map((each) => `“${each}”`).join(", ")}?`;
    const title = ({ term, isFound }) => (isFound ? `Sum of “${term}”` : `“${term}” selects nothing.`);
    const sums = [...tests.map((test) => [title(test), test.matches, test.near]), ...all];
    return sums.map(([text, matches, near]) => plainRow("sum", text, help(near), matchingTimes(table.rows, matches)));
  }

  function closingRows() {
    const named = search.tests.flatMap((test) => test.closing);
    const rows = Object.entries(closing()).filter(
      ([text], i, all) => !search.tests.length || named.includes(text) || i === all.length - 1,
    );
    return rows.map(([text, times]) =>
      plainRow(named.includes(text) ? "closing.sum" : "closing", text, CLOSING_HELP[text], times),
    );
  }

  function showMore() {
    batches++;
    render();
  }

  return function show(next, nextName, title) {
    if (next !== table) batches = 1;
    [table, name, search] = [next, nextName, parseSearch(next, state.q, !state.fold)];
    kernelsUs = timesOf(table, table.rows);
    const workload = Math.max(
      0,
      table.workloads.findIndex((each) => each.title === title),
    );
    const focus = state.focus ? parseFocus(table, state.focus, workload) : null;
    const active = grid.contains(document.activeElement) && document.activeElement.closest("tr")?.dataset.id;
    lines = openLines(table, search, focus);
    const atOnce = Math.ceil(CELLS_AT_ONCE / (table.workloads.length + 8));
    const marked = lines.findIndex((line) => line.isMarked);
    const shown = isPrinting ? lines : lines.slice(0, Math.max(batches * atOnce, marked + 20));
    const markedSum = () => at("marked", wideRow(el("p", focusSum(table, focus, workload))));
    const more = button(`Show more of the other ${plural(lines.length - shown.length, "line")}`, showMore);
    const chosen = table.workloads.length > 1 ? table.workloads.findIndex((each) => each.title === state.workload) : -1;

    if (input.value !== (state.q ?? "")) input.value = state.q ?? "";
    units.forEach((unit, i) => unit.setAttribute("aria-pressed", (state.unit === "percent") === Boolean(i)));
    folds.setAttribute("aria-pressed", !state.fold);
    const matching = table.rows.filter((row) => row.cells.some(search.matches)).length;
    status.textContent = (search.tests.length ? `${grouped(matching)} of ` : "") + plural(table.rows.length, "row");
    fill(
      notes,
      table.notes.map((note) => notice(note)),
      focus?.rows.size === 0 && notice(`This rank has no row ${focus.text}.`),
    );
    fill(
      grid,
      el(
        "colgroup",
        el("col"),
        table.workloads.map((_, i) => el(i === chosen ? "col.chosen" : "col")),
      ),
      tableHead(table, state.unit === "percent" ? "Percent of the step time" : "µs per step", chosen),
      el(
        "tbody",
        sumRows(),
        shown.map((line, i) => [i === marked && markedSum(), lineElement(line)]),
        shown.length < lines.length && wideRow(more),
        !lines.length &&
          !search.tests.some((test) => test.closing.length) &&
          wideRow(hint(search.tests.length ? "No row matches." : "This rank launches nothing here.")),
      ),
      el("tfoot", closingRows()),
    );
    grid.style.setProperty("--workloads", table.workloads.length);
    const current = shown.find((line) => line.id === active) ?? shown.find((line) => line.isMarked) ?? shown[0];
    current?.element.setAttribute("tabindex", 0);
    if (active) current?.element.focus({ preventScroll: true });
  };
}

/** The lines to show, top to bottom: {node, id, level, parent, isOpen, showsEach, isMarked}. */
function openLines(table, search, focus) {
  const [flipped, each] = [listed("flip"), listed("each")];
  const isShown = (node) => !search.tests.length || node.rows.some((row) => row.cells.some(search.matches));
  const childrenOf = (node) => (state.fold ? node.children : foldedChildren(node)).filter(isShown);

  let levels = { all: Infinity, none: 0 }[state.open];
  if (typeof levels !== "number") {
    let nodes = childrenOf(table.root);
    let count = nodes.length;
    for (levels = 0; nodes.length; levels++) {
      nodes = nodes.filter((node) => node.children).flatMap(childrenOf);
      if ((count += nodes.length) > COMFORTABLE_LINES * (count < 10 ? 4 : 1)) break;
    }
  }

  const lines = [];
  function add(node, parent, remark, isListed) {
    const level = parent ? parent.level + 1 : 0;
    const id = `${node.rows[0].id}.${level}${node.members ? `x${node.members.length}` : ""}`;
    const holdsFocus = Boolean(focus) && node.rows.some((row) => focus.rows.has(row));
    const isMarked =
      holdsFocus && (focus.depth === Infinity ? !node.children : node.depth === focus.depth && !node.isBlock);
    const showsEach = Boolean(node.repeats) && each.has(id);
    const opensItself =
      state.open === "all" || (!isListed && (level < levels || (holdsFocus && node.depth <= focus.depth)));
    const isOpen = node.children ? opensItself !== flipped.has(id) : showsEach;
    const line = { node, id, level, parent, remark, isOpen, showsEach, isMarked };
    lines.push(line);
    if (!isOpen) return;
    if (!showsEach) return addChildren(node, line);
    const numbers = new Map((node.among ?? node.repeats).map((repeat, i) => [repeat, i + 1]));
    node.repeats.filter(isShown).forEach((repeat) => add(repeat, line, `no. ${numbers.get(repeat)}`, true));
  }
  function addChildren(node, line) {
    const all = state.fold ? node.children : foldedChildren(node);
    const numbers = numbersOf(all);
    for (const child of all.filter(isShown)) add(child, line, numbers.get(child));
  }
  addChildren(table.root, null);
  return lines;
}
