// The run's events, unpacked from the embedded result. docs/reference/json.md gives the layout.
// An event is a lane and `at`, its place in the columns of the lane's process.

const run = {
  ...{ start: 0, end: 1, tick: 1, names: [], shortNames: [], processes: [] },
  ...{ culprits: [], stall: null, healthy: false, steps: [], jobs: [] },
};

async function inflate(base64, format) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream(format)));
}

async function unpack({ rows, widths, data }) {
  const bytes = new Uint8Array(await (await inflate(data, "deflate")).arrayBuffer());
  let first = 0;
  return widths.map((width) => {
    const planes = bytes.subarray(first, (first += width * rows));
    const column = new Float64Array(rows);
    for (let row = 0; width && row < rows; row++) {
      let value = 0;
      for (let plane = width - 1; plane >= 0; plane--)
        value = value * 256 + planes[plane * rows + row];
      column[row] = planes[row] & 1 ? -(value + 1) / 2 : value / 2;
    }
    return column;
  });
}

function summed(column) {
  for (let row = 1; row < column.length; row++) column[row] += column[row - 1];
  return column;
}

async function loadRun() {
  const { type, textContent } = $("tracelyzer-result");
  const plain = type === "application/json";
  const result = plain
    ? JSON.parse(textContent)
    : await (await inflate(textContent, "gzip")).json();
  const { timeline } = result;
  Object.assign(run, {
    start: timeline.start_ns,
    end: Math.max(timeline.end_ns, timeline.start_ns + 1),
    tick: timeline.tick_ns,
    names: [timeline.system_names, timeline.code_names].map((names) => names.map(legible)),
    shortNames: (timeline.short_names ?? []).map(legible),
    steps: result.steps,
    jobs: result.jobs,
    culprits: result.verdict.culprit_ranks,
    stall: result.worst_stall,
    healthy: result.verdict.bottleneck === "none",
  });
  run.processes = await Promise.all(timeline.processes.map(loadProcess));
}

async function loadProcess(packed, number) {
  const [start, end, label, style, link] = await unpack(packed.events);
  for (let at = 0, time = 0; at < start.length; at++) {
    start[at] = time += start[at] * run.tick;
    end[at] = time += end[at] * run.tick;
  }
  const [event, instance, members, complete, lateRank, wait, unexplained, cause] = await unpack(
    packed.collectives,
  );
  const collectiveAt = new Int32Array(start.length).fill(-1);
  summed(event).forEach((at, row) => (collectiveAt[at] = row));
  const process = {
    lanes: [],
    ...{ number, rank: packed.rank, name: packed.label, exact: packed.exact_ns },
    ...{ start, end, reach: end.slice(), link: summed(link), collectiveAt },
    ...{
      label: new Int32Array(label),
      style: new Uint8Array(style),
      fill: new Uint8Array(style.length),
    },
    collectives: {
      event,
      instance: summed(instance),
      members,
      complete,
      lateRank,
      wait,
      unexplained,
      cause,
    },
  };
  let first = 0;
  process.lanes = packed.lanes.map(({ kind, label, events }) => {
    const lane = { process, kind, label, first, last: (first += events) };
    lane.ofCauses = ["cpu", "gpu", "core"].includes(kind);
    // Events may overlap, so a search by time goes by the latest end so far.
    const { reach } = process;
    for (let at = lane.first + 1; at < lane.last; at++)
      reach[at] = Math.max(reach[at], reach[at - 1]);
    return lane;
  });
  return process;
}

/** The first place from `low` up to `high` where `test`, false and then true, holds. */
function bisect(low, high, test) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The places, first and beyond the last, of the lane's events that may touch this time. */
function within({ process, first, last }, from, to) {
  const low = bisect(first, last, (at) => process.reach[at] >= from);
  return [low, bisect(low, last, (at) => process.start[at] > to)];
}

/** The event nearest to `time`, if within `slack`. Of several there, the latest or the largest. */
function eventNear(lane, time, slack) {
  const { start, end } = lane.process;
  const after = bisect(lane.first, lane.last, (at) => start[at] > time);
  const low = Math.max(Math.min(within(lane, time, time)[0], after - 1), lane.first);
  let best = null;
  for (let at = Math.min(after, lane.last - 1); at >= low; at--) {
    const distance = Math.max(start[at] - time, time - end[at], 0) - shareOf(lane, at) / 2;
    if (distance <= slack && (!best || distance < slack)) [best, slack] = [{ lane, at }, distance];
  }
  return best;
}

const eventAt = (process, at) => ({ lane: process.lanes.find((lane) => at < lane.last), at });
const startOf = ({ lane, at }) => lane.process.start[at];
const endOf = ({ lane, at }) => lane.process.end[at];
const laneOf = (process, kind) => process.lanes.find((lane) => lane.kind === kind);
const processOf = (rank) => run.processes.find((one) => rank !== null && one.rank === rank);

/** In a thinned stretch or a sample, the share of its bin that a cause has. Otherwise 0. */
const shareOf = (lane, at) => (lane.ofCauses ? lane.process.link[at] / 1000 : 0);

const causeName = ({ text }, waiting) =>
  waiting && !text.startsWith("waiting for a rank")
    ? `Waiting for another rank: ${text}`
    : capitalise(text);

function nameOf({ lane, at }) {
  const { label, style } = lane.process;
  return lane.ofCauses
    ? causeName(key.causes[label[at]], style[at])
    : run.names[label[at] & 1][label[at] >> 1];
}

/** The name by which the report's tables know a kernel. */
function shortNameOf(event) {
  const label = event.lane.process.label[event.at];
  return (event.lane.kind === "stream" && run.shortNames[label >> 1]) || nameOf(event);
}

/** The events of a lane that overlap some time, each with the part of it that lies within. */
function* overlapping(lane, from, to) {
  const [low, high] = within(lane, from, to);
  for (let at = low; at < high; at++) {
    const [start, end] = [
      Math.max(lane.process.start[at], from),
      Math.min(lane.process.end[at], to),
    ];
    if (end > start) yield { lane, at, start, end };
  }
}

/**
 * What is known of the collective that an event is part of, or null.
 * @returns {Record<string, number> | null}
 */
function collectiveOf({ lane, at }) {
  const row = lane.process.collectiveAt[at];
  if (row < 0) return null;
  const columns = Object.entries(lane.process.collectives);
  const facts = Object.fromEntries(columns.map(([name, column]) => [name, column[row]]));
  const length = lane.process.end[at] - lane.process.start[at];
  const wait = Math.min(facts.wait * run.tick, length);
  const unexplained = Math.min(facts.unexplained * run.tick, length - wait);
  return { ...facts, wait, unexplained, transfer: length - wait - unexplained };
}
