// Draws the rows in view, with their names and the axis. Lengths are CSS pixels.

const LETTER = 6.05;
const NAME_FONT = "10px ui-monospace, monospace";
const SMALL_FONT = "11px system-ui, sans-serif";
const BOLD_FONT = "bold 12px system-ui, sans-serif";
const easel = element("canvas");
let frame = 0;
let picture = null;

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    if (!box.clientWidth) return; // as on paper
    const theme = readTheme();
    drawLanes(theme);
    drawMap(theme);
  });
}

function cleared(canvas, width, height) {
  const [across, down] = [width, height].map((length) =>
    Math.max(Math.round(length * devicePixelRatio), 1),
  );
  if (canvas.width !== across || canvas.height !== down)
    [canvas.width, canvas.height] = [across, down];
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  pen.textBaseline = "middle";
  return pen;
}

function write(pen, text, x, y, colour, align = "left") {
  pen.fillStyle = colour;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

function drawLanes(theme) {
  const [left, width, height, scrolled] = [
    gutter(),
    box.clientWidth,
    box.clientHeight,
    Math.round(box.scrollTop),
  ];
  $("canvas").style.height = `${height}px`;
  const scale = plotWidth() / (view.to - view.from);
  const scene = {
    ...{ theme, left, width, height, scale, pen: cleared($("canvas"), width, height) },
    x: (time) => clamp(left + (time - view.from) * scale, left - 4, width + 4),
    y: (place) => place - scrolled,
    rows: rows.filter(({ y }) => y + ROW > scrolled + AXIS && y < scrolled + height),
  };
  const long = paintRows(scene);
  scene.pen.font = NAME_FONT;
  scene.rows.forEach((row) => drawThinned(scene, row));
  if (matches) drawMatches(scene);
  scene.rows.forEach((row, number) =>
    long[number].reduce((free, at) => drawName(scene, row, at, free), left),
  );
  if (view.mark) drawMark(scene);
  if (choice) drawChoice(scene);
  drawGutter(scene);
  drawAxis(scene);
}

/** Returns, for each row, the events wide enough to be told apart. */
function paintRows({ pen, left, height, scale, y, rows }) {
  const across = plotWidth();
  if (picture?.width === across && picture.height === height) picture.data.fill(0);
  else picture = new ImageData(across, height || 1);
  const cover = new Cover(across, view.from, view.to);
  const long = rows.map((row) => {
    const found = cover.addLane(row.lane, 5 / scale);
    cover.paint(picture, y(row.y), ROW - 1, row.lane.fills, 1);
    return found;
  });
  place(pen, picture, left);
  return long;
}

/** Pictures are painted in CSS pixels, which on a dense screen are a quarter of the work. */
function place(pen, image, left) {
  if (devicePixelRatio === 1) return pen.putImageData(image, left, 0);
  if (easel.width !== image.width || easel.height !== image.height) {
    [easel.width, easel.height] = [image.width, image.height];
  }
  easel.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(easel, left, 0);
}

/** Writes nothing to the left of `free`, and returns where the row is free afterwards. */
function drawName({ pen, theme, x, y }, { lane, y: top }, at, free) {
  const { start, end, style, collectives, collectiveAt } = lane.process;
  const divide = (time) => pen.clearRect(Math.round(x(time)), y(top), 1, ROW - 1);
  if (!lane.ofCauses && x(start[at]) >= free) divide(start[at]);
  const from = Math.max(x(start[at]), free);
  // Stripes need a plate under the name, which must not hide them.
  const striped = lane.ofCauses ? style[at] : collectives.wait[collectiveAt[at]];
  const room = Math.floor(((x(end[at]) - from) * (striped ? 0.7 : 1) - 6) / LETTER);
  const name = room < 4 || !isMatch(lane, at) ? "" : labelOf({ lane, at }, room);
  if (!name || room < Math.min(name.length, lane.ofCauses || striped ? 14 : 8)) return free;
  if (lane.kind === "cpu") [start[at], end[at]].forEach(divide);
  const text = shorten(name, room);
  const parts = [];
  eachPart(lane, at, (_start, until, fill) => parts.push([x(until), fills[fill]]));
  const under = parts.filter(
    ([until], n) => until > from && (parts[n - 1]?.[0] ?? 0) < from + text.length * LETTER,
  );
  const plain = under.length === 1 && !under[0][1].striped;
  if (!plain) {
    pen.fillStyle = theme.card;
    pen.fillRect(from + 2, y(top) + ROW / 2 - 6, text.length * LETTER + 3, 11);
  }
  write(pen, text, from + 3, y(top) + ROW / 2, (plain && under[0][1].ink) || theme.ink);
  return from + text.length * LETTER + 5;
}

/** A long name begins with what tells least about it. */
function labelOf(event, room) {
  const name = nameOf(event);
  if (name.length <= room) return name;
  if (event.lane.kind !== "stream") return distinctPart(name);
  return shortNameOf(event).replace(/^(void )?((\w+|\(anonymous namespace\))::)*/, "");
}

/** Says where a lane's single events were left out, so that it does not look idle. */
function drawThinned({ pen, theme, x, y }, { lane, y: top }) {
  const causes = laneOf(lane.process, "gpu") ?? laneOf(lane.process, "cpu");
  if (lane.ofCauses || lane.kind === "steps" || !causes) return;
  const { start, reach, exact } = lane.process;
  const edges = [start[causes.first], ...exact.flat(), reach[causes.last - 1]].map(x);
  for (let n = 0; n < edges.length; n += 2) {
    const length = edges[n + 1] - edges[n];
    pen.fillStyle = "#80808018";
    if (length > 1) pen.fillRect(edges[n], y(top), length, ROW - 1);
    if (length > 70)
      write(pen, "thinned", edges[n] + length / 2, y(top) + ROW / 2, theme.muted, "center");
  }
}

function drawGutter({ pen, theme, left, width, height, y, rows }) {
  pen.clearRect(0, 0, left, height);
  for (const { process, top, bottom } of bands.filter(
    (one) => y(one.bottom) > AXIS && y(one.top) < height,
  )) {
    pen.fillStyle = theme.line;
    pen.fillRect(0, y(bottom) + 1.5, width, 1);
    if (process === processOf(view.rank) && bands.length > 1) {
      pen.fillStyle = theme.marked;
      pen.fillRect(0, y(top) - 2, left - 1, bottom - top + 3);
    }
    const line = Math.min(Math.max(y(top), AXIS + 2), y(bottom) - ROW) + ROW / 2;
    pen.font = BOLD_FONT;
    write(pen, `${view.levels[process.number] ? "▾" : "▸"} ${process.name}`, 5, line, theme.ink);
    pen.font = SMALL_FONT;
    if (run.culprits.includes(process.rank) && left > 130)
      write(pen, "culprit", 17, line + ROW, theme.ink);
  }
  rows.forEach(({ lane, y: top }, number) => {
    const repeated = lane.kind === "stack" && rows[number - 1]?.lane.label === lane.label;
    if (!repeated)
      write(pen, shorten(lane.label, 14), left - 6, y(top) + ROW / 2, theme.muted, "right");
  });
}

function drawAxis({ pen, theme, width, scale, x }) {
  pen.clearRect(0, 0, width, AXIS);
  const power = 10 ** Math.floor(Math.log10(Math.max(110 / scale, 1)));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= 110 / scale);
  pen.font = SMALL_FONT;
  for (let time = Math.ceil(view.from / step) * step; time <= view.to; time += step) {
    const text = instant(time, step);
    write(
      pen,
      x(time) + pen.measureText(text).width + 4 < width ? text : "",
      x(time) + 4,
      AXIS / 2,
      theme.muted,
    );
    pen.fillRect(x(time), 5, 1, AXIS - 5);
  }
  write(pen, `${duration(view.to - view.from)} in view`, 5, AXIS / 2, theme.muted);
  pen.fillStyle = theme.line;
  pen.fillRect(0, AXIS - 1, width, 1);
}
