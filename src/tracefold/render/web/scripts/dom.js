// Building elements and wording numbers. Text only ever enters the page as text nodes.

export const DATA = JSON.parse(document.getElementById("data").textContent);

/** el("td.text", {title: "…", onclick}, ...children). Null and false are skipped. */
export function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, content);
}

export function fill(element, ...content) {
  element.replaceChildren();
  for (const child of content.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

export const byId = (id) => document.getElementById(id);
export const card = (title, ...content) => el("section.card", el("h2", title), content);
export const hint = (...content) => el("p.muted", content);
export const notice = (...content) => el("p.notice", content);
export const swatch = (family) => el(`i.swatch.${family}`);

/**
 * Columns whose heading starts with "<" are aligned left, and left out if they hold no text.
 * `places` names rows for links, as their `data-at`.
 */
export function plainTable(allHeadings, allRows, places = []) {
  const isBlank = (value) => (value?.textContent ?? value) === "";
  const kept = allHeadings.map((text, i) => !/^<./.test(text) || !allRows.every((row) => isBlank(row[i])));
  const [headings, ...rows] = [allHeadings, ...allRows].map((row) => row.filter((_, i) => kept[i]));
  const cell = (tag, i) => (headings[i].startsWith("<") ? `${tag}.text` : tag);
  const head = el(
    "tr",
    headings.map((text, i) => el(cell("th", i), text.replace(/^</, ""))),
  );
  const body = rows.map((row, n) =>
    el(
      "tr",
      { "data-at": places[n] || null },
      row.map((value, i) => el(cell("td", i), value ?? "–")),
    ),
  );
  return el("div.scroll", el("table", el("thead", head), el("tbody", body)));
}

/** Name an element for the links whose `at` is `place`. */
export function at(place, element) {
  element.dataset.at = place;
  return element;
}

/** With an exact tie going to the even digit, as it does in the findings and the CSV files. */
export function fixed(value, digits) {
  const isTie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const scale = 10 ** digits;
  const text = (isTie ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(digits);
  return Number(text) ? text : text.replace("-", "");
}

export const tenths = (value) => fixed(value, 1);

/** Two digits of a value that tenths would show as nothing. */
export const fine = (value) =>
  value && Math.abs(value) < 0.095
    ? fixed(value, Math.min(6, 1 - Math.floor(Math.log10(Math.abs(value)))))
    : tenths(value);

export const grouped = (text) => String(text).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
export const micros = (us) => (us == null ? "–" : grouped(tenths(us)));

// As in core/findings.py: from how many µs on, the unit in µs, the digits, and the unit's name.
const UNITS = [
  [1e7, 1e6, 1, "s"],
  [1e6, 1e6, 2, "s"],
  [1e4, 1e3, 1, "ms"],
  [1e3, 1e3, 2, "ms"],
  [0, 1, 1, "µs"],
];
export const unitOf = (us) => UNITS.find(([least]) => Math.abs(us) >= least).slice(1);

export function duration(us) {
  if (!Number.isFinite(us)) return "–";
  const [unitUs, digits, unit] = unitOf(us);
  return `${grouped(fixed(us / unitUs, digits))} ${unit}`;
}

export const figures = (value, digits = 3) => (value == null ? "–" : grouped(Number(value.toPrecision(digits))));
export const figuresOrWhole = (value) => (Number.isInteger(value) ? grouped(value) : value.toFixed(2));
export const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const shortPath = (text) => (text.length > 100 ? `${text.slice(0, 25)}…${text.slice(-75)}` : text);

export function percent(share, digits = 0) {
  if (!Number.isFinite(share)) return "–";
  return !digits && share > 0 && share < 0.005 ? "<1%" : `${grouped(fixed(100 * share, digits))}%`;
}

/** Of the step. Kernels that run side by side may add up to more. */
export const kernelsShare = (share, digits) =>
  share > 1.02 && Number.isFinite(share)
    ? `${fixed(share, 2)}× (overlapping)`
    : percent(Number.isFinite(share) ? Math.min(share, 1) : share, digits);

export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
export const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
export const distinct = (values) => [...new Set(values)];

export function running(steps) {
  let total = 0;
  return steps.map((step) => (total += step));
}

export function download(name, content, type) {
  const link = el("a", { href: URL.createObjectURL(new Blob([content], { type })), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
