// Which lanes are shown, and where. Lengths are CSS pixels.

const box = $("lanes-box");
const AXIS = 22;
const ROW = key?.processes <= OPEN_UP_TO ? 17 : 14;
const BETWEEN_PROCESSES = 5;
const LEVEL_OF = { cpu: COMPACT, core: COMPACT, gpu: COMPACT, stack: STACKS };
let rows = [];
let bands = [];

const gutter = () => (box.clientWidth < 600 ? 116 : 168);
const plotWidth = () => Math.max(box.clientWidth - gutter(), 1);

function levelOf(lane) {
  const { lanes } = lane.process;
  const standsIn =
    !laneOf(lane.process, "gpu") && (lane === lanes[0] || lane.kind === "host_collectives");
  return standsIn ? COMPACT : (LEVEL_OF[lane.kind] ?? STREAMS);
}

/** A row is a lane's place, and a band that of all the rows of a process. */
function setLevels(levels) {
  view.levels = levels;
  rows = [];
  let y = AXIS + BETWEEN_PROCESSES;
  bands = run.processes.map((process) => {
    const top = y;
    for (const lane of process.lanes.filter((one) => levelOf(one) <= levels[process.number])) {
      rows.push({ lane, y });
      y += ROW;
    }
    const bottom = Math.max(y, top + ROW);
    y = bottom + BETWEEN_PROCESSES;
    return { process, top, bottom };
  });
  $("lanes-height").style.height = `${y}px`;
  $("lanes").value = new Set(levels).size === 1 ? levels[0] : "";
}

const setLevel = (process, level) =>
  setLevels(view.levels.map((old, number) => (number === process.number ? level : old)));

/** Keeps the chosen rank in view, or else the marked one, or the one in the middle. */
function setAllLevels(level) {
  const isInView = ({ top, bottom }) =>
    bottom > box.scrollTop + AXIS && top < box.scrollTop + box.clientHeight;
  const marked = bands[processOf(view.rank)?.number];
  const middle = bands.find(({ bottom }) => bottom >= box.scrollTop + box.clientHeight / 2);
  const { process } = choice?.lane ?? (marked && isInView(marked) ? marked : (middle ?? bands[0]));
  setLevels(view.levels.map(() => level));
  scrollToProcess(process);
}

function cycleLevel(process) {
  const most = Math.max(COMPACT, ...process.lanes.map(levelOf));
  const level = view.levels[process.number];
  setLevel(process, level >= most ? COMPACT : level + 1);
}

function openLane(lane) {
  setLevel(lane.process, Math.max(view.levels[lane.process.number], levelOf(lane)));
}

/** A lane's own row or, while that is hidden, the row that sums it up. */
function rowOf(lane) {
  const own = levelOf(lane) <= view.levels[lane.process.number];
  const shown = own ? lane : laneOf(lane.process, lane.kind === "stream" ? "gpu" : "cpu");
  return rows.find((row) => row.lane === (shown ?? lane.process.lanes[0]));
}

/** Scrolls as little as it can. */
function reveal(top, bottom) {
  const lowest = bottom + BETWEEN_PROCESSES - box.clientHeight;
  box.scrollTop = Math.min(Math.max(box.scrollTop, lowest), top - AXIS - BETWEEN_PROCESSES);
}

const scrollToRank = () => scrollToProcess(processOf(view.rank));

function scrollToProcess(process) {
  const band = bands[process?.number];
  if (!band) return;
  box.scrollTop = (band.top + band.bottom - box.clientHeight) / 2;
  reveal(band.top, band.bottom);
}
