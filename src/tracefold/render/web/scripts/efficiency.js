// A whole step against the GPU's peak, and what the hardware counters measured.

import { card, DATA, duration, el, figures, fixed, grouped, hint, percent, plainTable } from "./dom.js";
import { sortable } from "./sort.js";

/** The cards of one workload, or none where its traces tell nothing. */
export function efficiencyCards(isHere, traced) {
  const step = DATA.efficiency.steps.find(isHere);
  const measured = DATA.efficiency.counters.find(isHere);
  return [step && stepCard(step, traced), measured && countersCard(measured, traced)];
}

const hasOtherDtype = (step) => step.mfu_of_dtype !== null && Math.abs(step.mfu_of_dtype - step.mfu) >= 0.0005;

function stepCard(step, traced) {
  const least = step.is_lower_bound ? "≥ " : "";
  const facts = [
    ["MFU", step.mfu === null ? "unknown" : least + percent(step.mfu, 1)],
    hasOtherDtype(step) && ["Of its own dtypes' peak", least + percent(step.mfu_of_dtype, 1)],
    step.tflops !== null && [
      "TFLOP/s per GPU",
      least + (step.tflops >= 100 ? grouped(fixed(step.tflops, 0)) : figures(step.tflops)),
    ],
    step.tokens_per_s !== null && ["Tokens/s per GPU", grouped(fixed(step.tokens_per_s, 0))],
    step.hfu !== null && ["With recomputation (HFU)", least + percent(step.hfu, 1)],
    step.mbu !== null && ["Of the bandwidth (MBU)", percent(step.mbu, 1)],
    ["Step time", duration(step.step_us)],
  ].filter(Boolean);
  return card(
    ["From the peak to the MFU ", traced > 1 && el("span.muted", "mean over ranks")],
    el(
      "dl.facts",
      facts.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
    ),
    step.at_peak_us !== null && waterfall(step),
    step.note && hint(`${step.note[0].toUpperCase()}${step.note.slice(1)}.`),
  );
}

function waterfall(step) {
  const row = (name, kind, from, us) => {
    const style = `margin-left:${(100 * from) / step.step_us}%;width:${(100 * us) / step.step_us}%`;
    return [name, el(`div.bar.${kind}`, { style }), percent(us / step.step_us, 1), duration(us)];
  };
  let left = step.step_us;
  const losses = Object.entries(DATA.efficiency.losses)
    .filter(([column]) => step[column] >= 0.0005 * step.step_us)
    .map(([column, name]) => row(`− ${name}`, "loss", (left -= step[column]), step[column]));
  const rows = [
    row("The step", "whole", 0, step.step_us),
    ...losses,
    ...(hasOtherDtype(step) ? [row("= the model's FLOPs at their dtype's peak", "whole", 0, step.at_peak_us)] : []),
    row(hasOtherDtype(step) ? "The same at the 16-bit peak" : "= the model's FLOPs at the peak", "reached", 0, step.mfu * step.step_us),
  ];
  return el("div.waterfall", plainTable(["<", "<", "Of the step", "Per step"], rows));
}

function countersCard(measured, traced) {
  const rounded = (value, unit) => (value === null ? null : grouped(fixed(value, 0)) + unit);
  const cells = (rates) => [
    el("span.figure", duration(rates.time_us)),
    ...[rates.tensor_percent, rates.dram_percent, rates.issue_percent].map((value) => rounded(value, "%")),
    rounded(rates.clock_mhz, ""),
  ];
  const rows = [
    ["All kernels", "", ...cells(measured.whole), ""],
    measured.pooled && [
      `Under ${figures(measured.shortest_us)} µs, or beside others`,
      "",
      ...cells(measured.pooled),
      "",
    ],
    ...measured.kernels.map((kernel) => [
      el("details", el("summary", kernel.label), hint(kernel.launch), el("pre", { tabindex: 0 }, kernel.command)),
      el("span", kernel.path),
      ...cells(kernel),
      kernel.bound,
    ]),
  ].filter(Boolean);
  const places = [
    "counters",
    ...(measured.pooled ? [null] : []),
    ...measured.kernels.map(({ label, first }) => `counters ${label} ${first}`),
  ];
  return card(
    ["Hardware counters ", traced > 1 && el("span.muted", `rank ${measured.rank}`)],
    el(
      "div.counters",
      sortable(plainTable(["<Kernel", "<Layer", "Per step", "Tensor", "DRAM", "Issue", "MHz", "<Bound"], rows, places)),
    ),
    hint(
      "The kernels that leave most of the GPU unused come first. Open one for the command that " +
        "profiles it in Nsight Compute. kernels.parquet has every row.",
    ),
  );
}
