// The chosen event, and the events that belong with it.

let choice = null;

function choose(event) {
  choice = event
    ? { ...event, launch: launchOf(event), launched: launchedBy(event), members: membersOf(event) }
    : null;
  showDetails();
}

function launchOf({ lane, at }) {
  const link = lane.kind === "stream" && lane.process.link[at];
  return link ? eventAt(lane.process, link - 1) : null;
}

function launchedBy({ lane: { kind, process }, at: call }) {
  const found = [];
  for (const lane of process.lanes.filter((one) => kind === "calls" && one.kind === "stream")) {
    for (let at = lane.first; at < lane.last; at++) {
      if (process.link[at] === call + 1) found.push({ lane, at });
    }
  }
  return found.sort((one, other) => startOf(one) - startOf(other));
}

/** The same collective on every rank that the timeline holds. */
function membersOf(event) {
  const instance = collectiveOf(event)?.instance;
  return run.processes.flatMap((process) => {
    const row = instance === undefined ? -1 : process.collectives.instance.indexOf(instance);
    return row < 0 ? [] : [eventAt(process, process.collectives.event[row])];
  });
}

/** The event at a place. On the GPU lane, an operation that ran then is meant, a collective first. */
function eventBehind(lane, time, slack) {
  const found = eventNear(lane, time, slack);
  if (!found || lane.kind !== "gpu" || shareOf(lane, found.at)) return found;
  const streams = lane.process.lanes.filter((one) => one.kind === "stream");
  const running = streams.map((one) => eventNear(one, time, 0)).filter(Boolean);
  const working = key.causes[lane.process.label[found.at]].category === "work";
  return running.find((one) => !collectiveOf(one) === working) ?? running[0] ?? found;
}

/** Chooses an event and brings it into view, at a scale that shows it. */
function goTo(event) {
  openLane(event.lane);
  choose(event);
  const [start, end, shown] = [startOf(event), endOf(event), view.to - view.from];
  const own = Math.max(end - start, run.tick);
  const length = clamp(shown, own * 1.2, own * 200);
  if (start < view.from || end > view.to || length !== shown)
    showTime((start + end - length) / 2, (start + end + length) / 2);
  const { y } = rowOf(event.lane);
  reveal(y, Math.min(y + 7 * ROW, bands[event.lane.process.number].bottom));
}

/** The choice together with its launch, what it launched, or its other ranks. */
function fitChoice() {
  const events = [choice, choice.launch, ...choice.launched, ...choice.members].filter(Boolean);
  const ends = events.reduce((most, one) => Math.max(most, endOf(one)), -Infinity);
  showAround(
    events.reduce((least, one) => Math.min(least, startOf(one)), Infinity),
    ends,
  );
}

/** The middle of what is in view of the choice, or of the view. */
function timeInFocus() {
  const [from, to] = choice ? [startOf(choice), endOf(choice)] : [view.from, view.to];
  return (clamp(from, view.from, view.to) + clamp(to, view.from, view.to)) / 2;
}

function stepRow(by) {
  const first = rows.findIndex((row) => row.y >= box.scrollTop + AXIS);
  const row = rows[choice ? rows.indexOf(rowOf(choice.lane)) + by : first];
  if (!row) return;
  choose(eventNear(row.lane, timeInFocus(), Infinity));
  reveal(row.y, row.y + ROW);
}

function stepEvent(by) {
  if (!choice) return stepRow(0);
  goTo({ lane: choice.lane, at: clamp(choice.at + by, choice.lane.first, choice.lane.last - 1) });
}
