// Turns a rank's columns (page/table.py) into rows, and the rows into a tree of range instances.

const decodedTables = new WeakMap();

/** {problems, closing, notes, rows, rowById, root}. A row has a cell for each problem that launches it. */
function tableOf(data) {
  if (!decodedTables.has(data)) decodedTables.set(data, decodeTable(data));
  return decodedTables.get(data);
}

function decodeTable(data) {
  const paths = [];
  for (const [parent, name] of data.ranges) paths.push([...(paths[parent] ?? []), name]);
  const rows = data.rows.id.map((id, i) => ({ id, path: paths[data.rows.range[i]] ?? [], cells: [] }));
  const kernels = data.kernels.map(([label, family, name]) => ({ label, family, name }));
  const { ns, std, kernel, shape, shared, present, calls } = data.cells;
  const rowOfCell = running(data.cells.rowStep);
  let i = 0;
  data.cellsPerProblem.forEach((count, problem) => {
    for (const end = i + count; i < end; i++) {
      const row = rows[rowOfCell[i]];
      row.label ??= kernels[kernel[i]].label;
      row.cells.push({
        row,
        problem,
        ns: ns[i],
        stdUs: std[i],
        kernel: kernels[kernel[i]],
        shape: data.shapes[shape[i]],
        shared: shared[i],
        present: present[i],
        calls: calls[i],
      });
    }
  });
  const { problems, closing, notes } = data;
  const rowById = new Map(rows.map((row) => [row.id, row]));
  return { problems, closing, notes, rows, rowById, root: instanceTree(rows) };
}

/**
 * A node has a name, its rows, and its `depth` in ranges; a kernel has no children. A range's
 * `turn` counts it among the neighbours of its name.
 *
 * Two layers in a row have the same path. A cell's `shared` says how many ranges it shares with its
 * problem's previous row, so a new instance opens where a problem leaves one that it has been in.
 */
function instanceTree(rows) {
  const root = { name: "", depth: 0, rows, children: [] };
  const open = [];
  const previousRow = [];
  for (const row of rows) {
    let depth = 0;
    while (depth < open.length && open[depth].name === row.path[depth]) depth++;
    for (const { problem, shared } of row.cells) {
      if (shared < depth && previousRow[problem] >= open[shared].rows[0].id) depth = shared;
      previousRow[problem] = row.id;
    }
    open.length = depth;
    for (const name of row.path.slice(depth)) {
      const siblings = (open.at(-1) ?? root).children;
      const before = siblings.at(-1);
      const turn = before?.children && unnumbered(before.name) === unnumbered(name) ? before.turn + 1 : 1;
      const range = { name, turn, depth: open.length + 1, rows: [], children: [] };
      siblings.push(range);
      open.push(range);
    }
    for (const range of open) range.rows.push(row);
    row.ranges = [...open];
    (open.at(-1) ?? root).children.push({ name: row.label, depth: open.length + 1, rows: [row] });
  }
  return root;
}

/** µs per run for each problem, or null where none of the rows is launched. */
function timesOf(table, rows, counts = () => true) {
  const ns = table.problems.map(() => null);
  for (const row of rows) for (const cell of row.cells) if (counts(cell)) ns[cell.problem] += cell.ns;
  return ns.map((total, problem) => (total === null ? null : total / table.problems[problem].runs / 1000));
}
