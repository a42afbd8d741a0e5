// The world size, rank and workload that the views share, and the selectors for them.

import { byId, DATA, el, fill, grouped, notice } from "./dom.js";
import { go, linkTo, state } from "./state.js";

/** What the state names, or the default for anything that it does not or that is not here. */
export function currentPlace() {
  const { worlds } = DATA;
  const withWorkload = worlds.filter(({ workloads }) => workloads.includes(state.workload));
  const likely = withWorkload.length ? withWorkload : worlds;
  const world =
    worlds.find(({ size }) => String(size) === state.world) ?? likely.findLast((w) => !w.sharedGpu) ?? likely.at(-1);
  const shownRank = world.ranks.find(({ rank }) => String(rank) === state.rank) ?? world.ranks[0];
  const named = world.workloads.findIndex((title) => withoutWorldSize(title) === withoutWorldSize(state.workload));
  const exact = world.workloads.indexOf(state.workload);
  const workload = [exact, named, world.telling].find((index) => index >= 0);
  return { worlds, world, shownRank, workload, title: world.workloads[workload] };
}

export const withoutWorldSize = (title) => title?.replace(/ NP\d+\b/, "");
export const sharedGpuBadge = () => el("span.badge.warning", "ranks shared one GPU");
export const rankName = (world, rank) => `report_np${world.size}_rank${rank}`;

const isTraced = (world, rank) => world.spans.some(([first, last]) => first <= rank && rank <= last);

/** To the rank's table: on this page if that has it in full, else on its own. */
export function rankLink(world, rank, workload, focus, text = `rank ${rank}`) {
  const href = world.ranks.some((shownRank) => shownRank.rank === rank)
    ? linkTo({ view: "table", world: world.size, rank, workload, focus })
    : `${rankName(world, rank)}.html${linkTo({ workload, focus, unit: state.unit, q: focus ? null : state.q })}`.replace(
        /#$/,
        "",
      );
  return el("a", { href }, text);
}

export function selector(label, key, options, chosen) {
  const onchange = (event) =>
    go({ [key]: event.target.value, row: null, at: null, ...(key === "world" && { rank: null }) }, true);
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen ? "" : null }, text));
  return el(
    "label",
    label,
    el("select", { id: `choose-${key}`, onchange, disabled: options.length > 1 ? null : "" }, items),
  );
}

function otherRank(world) {
  const oninput = () => input.setCustomValidity(isTraced(world, input.valueAsNumber) ? "" : "That rank is not in the report.");
  const input = el("input", { type: "number", min: 0, max: world.size - 1, required: "", id: "other-rank", oninput });
  const onsubmit = (event) => {
    event.preventDefault();
    event.target.appendChild(rankLink(world, input.valueAsNumber, state.workload, null, "")).click();
  };
  return el("form.screen", { onsubmit }, el("label", "Any rank", input), el("button", "Open"));
}

/** `parts` says which of world, rank and workload the view depends on. */
export function showPlace({ worlds, world, shownRank, title }, parts) {
  const focused = document.activeElement.id;
  const isPartial = parts.includes("rank") && world.ranks.length < world.traced;
  const ranks = world.ranks.map(({ rank, why }) => [rank, why ? `${rank} (${why})` : rank]);
  const wanted = Number(state.rank);
  const isElsewhere = parts.includes("rank") && Number.isInteger(wanted) && wanted !== shownRank.rank;
  byId("place").hidden = !parts.length && DATA.module === null;
  fill(
    byId("place"),
    parts.length > 0 &&
      el(
        "div.toolbar",
        parts.includes("world") &&
          selector(
            "World size",
            "world",
            worlds.map(({ size }) => [size, size]),
            world.size,
          ),
        parts.includes("rank") && selector("Rank", "rank", ranks, shownRank.rank),
        parts.includes("workload") &&
          selector(
            "Workload",
            "workload",
            world.workloads.map((text) => [text, text]),
            title,
          ),
        isPartial && otherRank(world),
        isPartial &&
          el("span.muted", `This page holds ${world.ranks.length} notable ranks of ${grouped(world.traced)}.`),
        parts.includes("world") &&
          world.sharedGpu &&
          el("span", sharedGpuBadge(), el("span.muted", " These times say nothing about a cluster.")),
      ),
    DATA.module !== null && notice(`Only the work under ${DATA.module} is shown. Its gaps hold the rest of the model.`),
    isElsewhere &&
      notice(
        `This shows rank ${shownRank.rank}. `,
        isTraced(world, wanted)
          ? ["See the page of ", rankLink(world, wanted, state.workload, state.focus), "."]
          : `Rank ${wanted} is not in the report.`,
      ),
  );
  if (focused.startsWith("choose-")) byId(focused)?.focus();
}
