// The map above the rows.

let mapPicture = null;

/** All ranks' GPU time over the whole run, with what is out of view paled. */
function drawMap(theme) {
  const { clientWidth: width, clientHeight: height } = $("map");
  const pen = cleared($("map"), width, height);
  if (mapPicture?.width !== width) {
    const lanesOf = (kind) => run.processes.map((process) => laneOf(process, kind)).filter(Boolean);
    const lanes = lanesOf("gpu").length ? lanesOf("gpu") : lanesOf("cpu");
    const cover = new Cover(width, run.start, run.end);
    lanes.forEach((lane) => cover.addLane(lane, Infinity));
    mapPicture = new ImageData(width, height);
    cover.paint(mapPicture, 0, height, [...fills.keys()], lanes.length);
  }
  place(pen, mapPicture, 0);
  const [from, to] = [view.from, view.to].map(
    (time) => clamp((time - run.start) / (run.end - run.start), 0, 1) * width,
  );
  pen.fillStyle = `${theme.card}80`;
  pen.fillRect(0, 0, from, height);
  pen.fillRect(to, 0, width, height);
  pen.strokeStyle = theme.ink;
  pen.lineWidth = 2;
  pen.strokeRect(from + 1, 1, Math.max(to - from - 2, 1), height - 2);
}
