// The evidence for the summary's bar and fixes.

import { at, card, DATA, duration, el, grouped, hint, percent, plainTable, plural, sum } from "./dom.js";
import { linkTo, state } from "./state.js";

export const stepOf = ({ world, title }) => DATA.steps.find((step) => step.size === world.size && step.title === title);

/** Of the fix whose link was followed. One that has no place of its own is about all idle time, or all ranks. */
export function evidenceCard(place) {
  const step = stepOf(place);
  const fix = step?.fixes[state.at?.match(/^fix (\d+)$/)?.[1]];
  if (!fix) return false;
  const { stepUs, replayedUs } = step;
  const error = Math.abs(replayedUs / stepUs - 1);
  const shown = card(
    `Evidence for ${fix.name}`,
    fix.rows.length > 0 && operationsTable(fix, stepUs),
    fix.sites.length > 0 && plainTable(["<Under", "<Call or kernel", "<Where"], fix.sites),
    state.view === "timeline" && !fix.rows.length && idleTable(step),
    hint(
      fix.exposedUs !== null && `Communication is exposed for ${duration(fix.exposedUs)} a step, with no compute beside it. `,
      `Replayed with this one change, the step goes from ${duration(stepUs)} to ${duration(stepUs - fix.gainUs)}`,
      `${fix.isBound ? " at best" : ""}, which saves ${duration(fix.gainUs)} (${percent(fix.gainUs / stepUs)}). `,
      error >= 0.001 && `With no change, the replay is off by ${percent(error, 1)}.`,
    ),
  );
  return at(state.at, shown);
}

function operationsTable({ rows, rowsInAll, us }, stepUs) {
  const figures = (each) => [el("span.figure", duration(each)), percent(each / stepUs, 1)];
  const lines = rows.map((row) => [
    row.path,
    row.operator ?? "",
    row.shapes?.length ? row.shapes.map((text) => el("div", text)) : "",
    row.dtype ?? "",
    el("a", { href: linkTo({ ...state, at: null, focus: row.focus }), title: row.name ?? row.kernel }, row.kernel),
    row.launches ?? "",
    ...figures(row.us),
  ]);
  const rest = rowsInAll - rows.length;
  if (rest) lines.push(["", "", "", "", plural(rest, "shorter row"), "", ...figures(us - sum(rows.map((row) => row.us)))]);
  if (rowsInAll > 1) lines.push(["", "", "", "", el("b", "Together"), "", ...figures(us)]);
  const launches = rows[0].launches ? "Launches" : "<Launches"; // which is left out while empty
  return plainTable(["<Under", "<Operator", "<Shapes", "<dtype", "<Kernel", launches, "Per step", "Of the step"], lines);
}

export const idleCard = (step) =>
  step?.gaps.length > 0 && !state.at?.startsWith("fix") && card("Where the GPU idles", idleTable(step));

function idleTable(step) {
  if (!step.gaps.length) return false;
  const { stepUs, idleUs, causes, gaps, ranks, ranksRead } = step;
  const shares = causes
    .filter(([, us]) => us >= 0.005 * idleUs)
    .map(([cause, us]) => `${duration(us)} ${cause}`);
  const rows = gaps.map(([cause, where, us]) => [
    where || "(no range)",
    cause,
    el("span.figure", duration(us)),
    percent(us / stepUs, 1),
  ]);
  return [
    el(
      "p",
      "In the mean step the GPU is idle for ",
      el("b", duration(idleUs)),
      `, ${percent(idleUs / stepUs)} of the step: ${shares.join(", ")}.`,
    ),
    plainTable(["<The host is in", "<Cause", "Idle", "Of the step"], rows),
    hint(
      ranks > 1 &&
        `Means over ${grouped(ranks)} ranks${ranksRead < ranks ? `, divided as on ${ranksRead} of them` : ""}. `,
      "idle.csv has every gap.",
    ),
  ];
}
