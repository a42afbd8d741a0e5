// Which rows a term selects. This follows core/selection.py function by function, and
// tests/data/selection.json holds both to one table of answers.

export const EVERYTHING = "*";
const FROM_THE_TOP = "/ ";
const END = "\x1f";
const FIELD = /^(family|name|text|layer):(?!:)\s*(.+)$/;
const LIBRARY_CALL =
  /^(?:(?:aten|prims|c10d|autograd|torch|cub|thrust)::|[A-Z]\w*Backward\d*$|torch\.(?:nn\.functional|Tensor)\.)/;
const DECORATED = /^(?:\|--)*(?:'(?=[=+@-]))?(?:"(.+)"|(.+?))(?: ×[0-9]+)?$/;

export const layerOf = (path) => path.filter((part, i) => part !== path[i - 1] && !LIBRARY_CALL.test(part));

export function rowOf(path, label, name = "", family = "") {
  const parts = [...path, label].map((part) => printable(part).replace(/^ +| +$/g, ""));
  const layer = family === "communication" ? "" : ["", ...layerOf(parts.slice(0, -1)), ""].join(END);
  return { parts, name, family, layer, names: END + parts.join(END) + END, dotted: dotted(parts.join(".")) };
}

/** For each kernel, {row, shared} in launch order, whether the term selects it. */
export function selects({ reading }, kernels) {
  if (!reading) return kernels.map(() => false);
  const perRow = (value) => {
    const known = new Map();
    return kernels.map(({ row }) => known.get(row) ?? known.set(row, value(row)).get(row));
  };
  let chosen = perRow((row) => reading.pattern.test(row[reading.column]));
  for (const [outer, names] of reading.holding ?? []) {
    const depths = perRow((row) => {
      const found = outer.exec(row.names);
      return found ? row.names.slice(1, found.index + found[0].length).split(END).length - 1 : 0;
    });
    let count = 0;
    const instances = kernels.map(({ shared }, i) => (count += shared < depths[i] || depths[i] !== depths[i - 1]));
    for (const name of names.map((each) => new RegExp(`^${each}$`))) {
      const holding = new Set(instances.filter((_, i) => name.test(kernels[i].row.parts[depths[i]] ?? "")));
      chosen = chosen.map((isChosen, i) => isChosen && holding.has(instances[i]));
    }
  }
  return chosen;
}

/** The terms between the text's commas, each as it reads among these rows: {text, reading}. */
export function readTerms(text, rows) {
  const [pieces, terms] = [text.split(","), new Map()];
  const hasCommas = pieces.length > 1 && rows.some((row) => row.names.includes(","));
  while (pieces.length) {
    const runs = pieces.map((_, i) => pieces.slice(0, i + 1).join(","));
    const named = hasCommas && runs.slice(1).findLast((run) => termOf(run, rows, false).reading);
    const run = named || (runs.find(isClosed) ?? runs.at(-1));
    pieces.splice(0, run.split(",").length);
    if (run.trim()) terms.set(run.trim(), termOf(run, rows, true));
  }
  return [...terms.values()];
}

const isClosed = (text) => text.split(/[<([{]/).length <= text.split(/[>)\]}]/).length;

function termOf(typed, rows, loosely) {
  const text = typed.trim();
  for (const reading of readings(printable(text))) {
    if (reading.isLoose && !loosely) continue;
    if (rows.some((row) => reading.pattern.test(row[reading.column]))) return { text, reading };
  }
  return { text, reading: null };
}

const readingOf = (column, source, flags) => ({ column, pattern: new RegExp(source, flags) });

export const undecorated = (text) => text.match(DECORATED)?.slice(1).find(Boolean) ?? text;

function* readings(text) {
  yield* ofNames(text, escaped);
  if (text === EVERYTHING) yield readingOf("names", "");
  yield* ofNames(text, patternOf);
  const field = text.match(FIELD);
  if (undecorated(text) !== text) yield* readings(undecorated(text));
  else if (field) yield* ofField(field[1], field[2]);
  else {
    if (text.includes(" with ")) yield* ofNames(text, patternOf, true);
    yield readingOf("dotted", `(?:^|\\.)${patternOf(dotted(text))}(?:\\.|$)`);
    yield ofField("name", text).next().value;
    for (const each of [...ofField("text", text), ...ofField("name", text)]) yield { ...each, isLoose: true };
  }
}

function* ofNames(text, spell, hasWith) {
  const isFromTheTop = text.startsWith(FROM_THE_TOP);
  const names = text.slice(isFromTheTop ? FROM_THE_TOP.length : 0).split(" / ");
  const cases = names.map((name) => (hasWith ? name.match(/^(.*?)(?: with (.*))?$/).slice(1) : [name]));
  const patterns = cases.map(([name]) => repeated(name, spell) + spell(name));
  for (const start of isFromTheTop ? ["^"] : names.length > 1 ? ["^", ""] : [""]) {
    const holding = cases.flatMap(([, inner], i) =>
      inner ? [[new RegExp(start + joined(patterns.slice(0, i + 1))), inner.split(" and ").map(spell)]] : [],
    );
    yield { ...readingOf("names", start + joined(patterns)), holding };
  }
}

const repeated = (name, spell) =>
  [...name.matchAll(/\./g)].map(({ index }) => `(?:${spell(name.slice(0, index))}${END})?`).join("");

function* ofField(field, text) {
  if (field === "family") yield readingOf("family", `^${escaped(text.toLowerCase())}`);
  else if (field === "layer") yield readingOf("layer", `^${joined(text.split(" / ").map(patternOf))}$`);
  else {
    if (field === "name") yield readingOf("name", `^${escaped(text)}$`);
    const [column, pattern] = field === "name" ? ["name", patternOf(text)] : ["dotted", patternOf(dotted(text))];
    yield readingOf(column, pattern);
    if (text === text.toLowerCase()) yield readingOf(column, pattern, "i");
  }
}

const joined = (patterns) => END + patterns.join(`(?:${END}| / )`) + END;
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const dotted = (text) => text.replaceAll(" / ", ".");

/** The source of a regular expression, in which a star stands for a number and `…` for anything. */
export const patternOf = (text) =>
  escaped(text)
    .replaceAll("…", ".*")
    .replace(/(?:\\\*)+/g, "(?:[0-9]+|$&)");

/** As the terminal prints it. */
function printable(text) {
  return text.replace(/(?! )[\p{C}\p{Z}]/gu, (letter) => {
    const code = letter.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${{ "\t": "t", "\n": "n", "\r": "r" }[letter] ?? mark + code.toString(16).padStart(digits, "0")}`;
  });
}
