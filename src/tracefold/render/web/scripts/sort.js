// Sorts a table by the column whose heading is clicked.

import { recall, remember } from "./state.js";

const SCALES = { ms: 1e3, s: 1e6 };
const byText = new Intl.Collator("en", { numeric: true }).compare;

function keyOf(cell) {
  const text = cell.dataset.key ?? cell.textContent.trim();
  const [, number, unit] = text.replaceAll(",", "").match(/^[<≥+ ]*(-?\d[\d.]*(?:e[-+]?\d+)?) ?(µs|ms|s|%)?$/) ?? [];
  if (number) return number * (SCALES[unit] ?? 1);
  return text === "–" || !text ? null : text;
}

/** Figures begin with the largest, and text with the first. Empty cells stay last. */
function sortBy(table, heading, order) {
  const rows = [...table.tBodies[0].rows].map((row) => ({ row, key: keyOf(row.cells[heading.cellIndex]) }));
  const [known, empty] = [rows.filter(({ key }) => key !== null), rows.filter(({ key }) => key === null)];
  const areFigures = known.every(({ key }) => typeof key === "number");
  const descends = order ? order === "descending" : heading.ariaSort ? heading.ariaSort === "ascending" : areFigures;
  known.sort((a, b) => (areFigures ? a.key - b.key : byText(a.key, b.key)) * (descends ? -1 : 1));
  for (const each of heading.parentElement.cells) each.ariaSort = null;
  heading.ariaSort = descends ? "descending" : "ascending";
  table.tBodies[0].append(...[...known, ...empty].map(({ row }) => row));
}

/** `holder` has a table in it, and is returned. A table that is drawn anew keeps its order. */
export function sortable(holder) {
  const table = holder.querySelector("table");
  const key = JSON.stringify([location.pathname, table.tHead.textContent]);
  const [column, order] = recall("sessionStorage", key) ?? [];
  for (const heading of table.tHead.rows[0].cells) {
    if (heading.cellIndex === column) sortBy(table, heading, order);
    const button = Object.assign(document.createElement("button"), { type: "button", className: "sort" });
    button.append(...heading.childNodes);
    button.onclick = () => {
      sortBy(table, heading);
      remember("sessionStorage", key, [heading.cellIndex, heading.ariaSort]);
    };
    heading.append(button);
  }
  return holder;
}
