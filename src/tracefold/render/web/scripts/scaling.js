// One workload over world sizes.

import { chart, INK, legend, logTicks, marks, SERIES } from "./charts.js";
import { card, DATA, duration, el, fill, grouped, hint, notice, percent, plainTable, plural } from "./dom.js";
import { selector, withoutWorldSize } from "./place.js";
import { sizeCards } from "./sizes.js";
import { state } from "./state.js";

export function showScaling(container, { world, title: chosen }) {
  const { workloads, leftOut } = DATA.scaling;
  if (!workloads.length) {
    const how = [
      "To see how a workload scales, trace it at several world sizes: ",
      el("code", "world_sizes: [1, 8, 64]"),
      " in the config.",
    ];
    return fill(container, sizeCards(world), card("Scaling", el("p", how)));
  }
  const data = workloads.find(({ title }) => title === withoutWorldSize(state.workload ?? chosen)) ?? workloads.at(-1);
  const shared = data.sizes.filter((_, i) => data.sharedGpu[i]);
  const rows = data.sizes.map((size, i) => [
    [grouped(size), data.sharedGpu[i] && [" ", el("span.badge.warning", "shared GPU")]],
    duration(data.us[i]),
    duration(data.idealUs[i]),
    duration(data.lostUs[i]),
    data.speedup[i]?.toFixed(2),
    percent(data.efficiency[i]),
  ]);
  const layers = data.layers.map((layer, n) => ({ ...layer, name: layer.name || "(no range)", colour: SERIES[n] }));
  const whole = [
    { name: `perfect ${data.kind} scaling`, us: data.idealUs, colour: INK, isDashed: true },
    { name: "Step time of the slowest rank", us: data.us, colour: SERIES[0] },
  ];
  const hadFocus = document.activeElement.id === "choose-workload";
  fill(
    container,
    el(
      "div.toolbar",
      selector(
        "Workload",
        "workload",
        workloads.map(({ title }) => [title, title]),
        data.title,
      ),
      leftOut > 0 && el("span.muted", `scaling.csv has ${plural(leftOut, "more workload")}.`),
    ),
    shared.length > 0 &&
      notice(`At world size ${shared.join(" and ")}, ranks shared one GPU, so these curves say nothing about scaling.`),
    el(
      "div.halves",
      card(
        "The whole step",
        legend(whole.map(({ colour, name }) => [colour, name])),
        curves("Step time by world size", data, whole),
        plainTable(
          ["<World size", "Step time", "Ideal", "Lost", "Speed-up", "Efficiency"],
          rows,
          data.sizes.map((size) => `scaling ${size}`),
        ),
      ),
      card(
        "What loses most",
        hint(
          `On the median rank, repeats together, of ${plural(data.layersInAll, "layer")}. Lost: the time beyond the ideal at the largest size. `,
          "Exposed communication is part of the layers' time too.",
        ),
        curves("Each layer's time by world size", data, layers),
        plainTable(
          ["<Part of the step", `At ${data.sizes[0]}`, `at ${grouped(data.sizes.at(-1))}`, "Lost"],
          layers.map(({ name, colour, us, lostUs }) => [
            [el("i.swatch", { style: `--colour: ${colour}` }), name],
            duration(us[0]),
            duration(us.at(-1)),
            duration(lostUs),
          ]),
        ),
      ),
    ),
    sizeCards(world),
  );
  if (hadFocus) container.querySelector("select").focus();
}

function curves(description, { sizes, sharedGpu }, series) {
  const options = {
    height: 300,
    x_axis_type: "log",
    y_axis_type: "log",
    x_axis_label: "world size",
    y_axis_label: "µs per step",
  };
  return chart(description, options, (plot) => {
    logTicks(plot.xaxes[0], sizes);
    logTicks(plot.yaxes[0]);
    plot.xgrids[0].visible = false;
    for (const { name, us, colour, isDashed } of series) {
      const points = sizes.map((_, i) => i).filter((i) => us[i] > 0);
      const place = { x: (i) => sizes[i], y: (i) => us[i], line_color: colour, line_width: 2 };
      marks(plot, "line", points, { ...place, line_dash: isDashed ? "dashed" : "solid" });
      const tooltip = (i) => [
        name,
        `${duration(us[i])} at world size ${sizes[i]}`,
        sharedGpu[i] && "Ranks shared one GPU.",
      ];
      if (!isDashed)
        marks(
          plot,
          "scatter",
          points,
          { ...place, size: 8, fill_color: (i) => (sharedGpu[i] ? null : colour) },
          tooltip,
        );
    }
  });
}
