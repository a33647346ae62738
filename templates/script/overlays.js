// Draws over the rows: a search's matches, a marked stretch and the choice.

function drawMatches({ pen, theme, left, width, height, scale, x, y, rows }) {
  pen.fillStyle = `${theme.card}cc`;
  pen.fillRect(left, 0, width, height);
  for (const { lane, places } of matches) {
    const row = rowOf(lane);
    if (!rows.includes(row)) continue;
    const { start, end, reach, fill } = lane.process;
    const from = (time, low) => bisect(low, places.length, (n) => reach[places[n]] >= time);
    // At most one for each pixel.
    for (
      let n = from(view.from, 0), at;
      start[(at = places[n])] <= view.to;
      n = from(end[at] + 1 / scale, n + 1)
    ) {
      const { colour } = fills[fill[at]];
      pen.fillStyle = fill[at] === paints.blocked ? theme.line : colour;
      pen.fillRect(x(start[at]), y(row.y), Math.max(x(end[at]) - x(start[at]), 1.5), ROW - 1);
    }
  }
}

function drawMark({ pen, theme, height, x }) {
  pen.fillStyle = theme.ink;
  for (const time of view.mark) {
    for (let top = AXIS; top < height; top += 8)
      pen.fillRect(Math.round(x(time)) - 0.5, top, 1.5, 5);
  }
}

function drawChoice(scene) {
  const { pen, theme, x, y } = scene;
  const corner = (event) => [x(startOf(event)), y(rowOf(event.lane)?.y ?? -ROW)];
  const launches = choice.launch
    ? [[choice.launch, choice]]
    : choice.launched.slice(0, 1).map((one) => [choice, one]);
  pen.strokeStyle = theme.ink;
  pen.lineWidth = 1.5;
  pen.beginPath();
  for (const [call, operation] of launches) {
    const [[fromX, fromY], [toX, toY]] = [corner(call), corner(operation)];
    pen.moveTo(fromX, fromY + ROW - 1);
    pen.bezierCurveTo(fromX, toY, toX, fromY + ROW, toX, toY);
  }
  pen.stroke();
  for (const event of [
    choice,
    choice.launch,
    ...choice.launched.slice(0, 2000),
    ...choice.members,
  ].filter(Boolean)) {
    const [left, top] = corner(event);
    pen.strokeRect(left, top - 0.5, Math.max(x(endOf(event)) - left, 2), ROW);
  }
  const late = lateMember();
  if (late) drawFlag(scene, "late", ...corner(late));
}

function drawFlag({ pen, theme }, text, x, y) {
  pen.font = BOLD_FONT;
  const length = pen.measureText(text).width + 10;
  pen.fillStyle = theme.ink;
  pen.fillRect(x - length - 2, y - 1, length, ROW + 1);
  write(pen, text, x - 7, y + ROW / 2, theme.card, "right");
}
