// The layers of one problem under the GPU's roof.

const MAX_ROOFLINE_ROWS = 40;
const NUMBERED_POINTS = 12;
const BOUNDS = { compute: "#3b7dd8", memory: "#e8833a" };

function showRoofline(container, { world, title }) {
  if (!DATA.roofline) {
    const how = [
      "These traces do not say how much work each layer does. To get a roofline, run the model under ",
      el("code", "torch.autograd.profiler.emit_nvtx(record_shapes=True)"),
      " or with tracefold's helper; docs/rooflines.md shows both.",
    ];
    return fill(container, card("Roofline", el("p", how)));
  }
  const { roofs, leftOut, warnings } = DATA.roofline;
  const isHere = (each) => each.world_size === world.size && each.problem === title;
  const layers = DATA.roofline.layers.filter(isHere);
  const points = DATA.roofline.points
    .filter(isHere)
    .sort((a, b) => (b.saving_us ?? 0) - (a.saving_us ?? 0))
    .map((point, i) => ({ ...point, number: i + 1 }));
  const placed = points.filter((point) => point.tflops > 0 && point.intensity > 0);
  const rows = points
    .slice(0, MAX_ROOFLINE_ROWS)
    .map((point) => [
      [el("span.muted", `${point.number}.\u00a0`), el("span", { title: point.path }, point.label)],
      point.operation,
      micros(point.time_us),
      figures(point.tflops),
      figures(point.tbps),
      point.bound,
      point.above_roof ? el("span.warning", percent(point.efficiency)) : percent(point.efficiency),
      micros(point.saving_us),
      el("span.muted", point.note),
    ]);
  const roofColour = (n) => (roofs.length > 1 ? SERIES[(n + 2) % SERIES.length] : INK);
  fill(
    container,
    warnings.map((warning) => notice(warning)),
    card(
      world.traced > 1 ? ["Roofline ", el("span.muted", "mean over ranks")] : "Roofline",
      placed.length
        ? [
            legend([
              ...roofs.map((roof, n) => [roofColour(n), roofText(roof)]),
              ...Object.entries(BOUNDS)
                .filter(([bound]) => placed.some((point) => point.bound === bound))
                .map(([bound, colour]) => [colour, `${bound}-bound`]),
              ...(placed.some((point) => point.above_roof)
                ? [[ALERT, "above the roof: it does less than was counted"]]
                : []),
            ]),
            rooflineChart(placed, roofs, roofColour),
            hint("A point's area grows with its time. Hover for its figures; the numbers are those of the table of points."),
          ]
        : el("p", "No layer of this problem has both a known work and a known traffic."),
    ),
    layers.length > 0 && savingsCard(layers),
    card(
      "The points",
      plainTable(
        ["<Layer", "<Operation", "µs per run", "TFLOP/s", "TB/s", "<Bound", "Of the roof", "Saving, µs", "<Note"],
        rows,
      ),
      (leftOut > 0 || points.length > rows.length) && hint("Smaller points are left out; roofline.csv has all."),
    ),
  );
}

function savingsCard(layers) {
  const rows = layers.map((layer) => [
    shortPath(layer.path),
    micros(layer.time_us),
    layer.bound,
    percent(layer.efficiency),
    micros(layer.saving_us),
  ]);
  return card(
    "Where reaching the roof would save most",
    plainTable(["<Layer", "µs per run", "<Bound", "Of the roof", "Saving, µs"], rows),
    hint("A layer is the sum of its points. roofline_layers.csv ranks all."),
  );
}

function roofText({ gpu, dtypes, tflops, tbps }) {
  const peaks = [
    tflops && `${grouped(tflops.value.toFixed(0))} TFLOP/s ${dtypes.join(", ")}`,
    tbps && `${figures(tbps.value)} TB/s`,
  ];
  return `${gpu ?? "roof"}: ${peaks.filter(Boolean).join(", ")} (${distinct([tflops?.origin, tbps?.origin].filter(Boolean)).join(", ")})`;
}

function rooflineChart(points, roofs, roofColour) {
  const ridges = roofs.filter((roof) => roof.tflops && roof.tbps).map((roof) => roof.tflops.value / roof.tbps.value);
  const xs = [...points.map((point) => point.intensity), ...ridges];
  const ys = [...points.map((point) => point.tflops), ...roofs.flatMap((roof) => roof.tflops?.value ?? [])];
  const [left, right] = [least(xs) / 2, most(xs) * 3];
  const options = {
    height: 420,
    x_axis_type: "log",
    y_axis_type: "log",
    x_range: [left, right],
    y_range: [least(ys) / 5, most(ys) * 2],
    x_axis_label: "FLOP per byte",
    y_axis_label: "TFLOP/s",
  };
  return chart("Roofline; the table below has its points", options, (plot) => {
    [plot.xaxes[0], plot.yaxes[0]].forEach(plainNumbers);
    roofs.forEach((roof, n) => {
      const [peak, slope] = [roof.tflops?.value ?? Infinity, roof.tbps?.value ?? Infinity];
      const corners = roof.tflops && roof.tbps ? [left, peak / slope, right] : [left, right];
      const shape = { x: (x) => x, y: (x) => Math.min(peak, slope * x), line_color: roofColour(n), line_width: 2 };
      marks(plot, "line", corners, { ...shape, line_dash: roof.judges ? "solid" : "dashed" });
    });
    const longest = most(points.map((point) => point.time_us));
    const size = (point) => 7 + 21 * Math.sqrt(point.time_us / longest);
    const place = { x: (point) => point.intensity, y: (point) => point.tflops };
    const colour = (point) => (point.above_roof ? ALERT : (BOUNDS[point.bound] ?? INK));
    marks(
      plot,
      "scatter",
      points,
      { ...place, size, fill_color: colour, fill_alpha: 0.65, line_color: colour },
      (point) => [
        point.label,
        point.path !== point.label && point.path,
        [point.operation, point.dtype].filter(Boolean).join(", "),
        `${duration(point.time_us)} per run: ${figures(point.tflops)} TFLOP/s, ${figures(point.tbps)} TB/s`,
        point.bound && `${percent(point.efficiency)} of the roof, ${point.bound}-bound`,
      ],
    );
    const labelled = points.filter((point) => point.number <= NUMBERED_POINTS);
    const apart = (a, b, key, [from, to]) => Math.abs(Math.log(a[key] / b[key]) / Math.log(to / from));
    const isNear = (a, b) =>
      apart(a, b, "intensity", options.x_range) < 0.12 && apart(a, b, "tflops", options.y_range) < 0.07;
    const hasRoom = (point) => !labelled.some((other) => other !== point && isNear(point, other));
    const isCovered = (point) =>
      labelled.some(
        (other) =>
          other.number < point.number &&
          apart(point, other, "intensity", options.x_range) < 0.01 &&
          apart(point, other, "tflops", options.y_range) < 0.04,
      );
    marks(plot, "text", labelled.filter((point) => !isCovered(point)), {
      ...place,
      text: (point) => (hasRoom(point) ? `${point.number}. ${shortened(point.label, 18)}` : String(point.number)),
      y_offset: (point) => size(point) / 2 + 2,
      text_align: "center",
      text_baseline: "top",
      text_color: INK,
      text_font_size: "12px",
    });
  });
}
