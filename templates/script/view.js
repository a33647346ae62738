// What is in view, and its copy in the address.

const [COMPACT, STREAMS, STACKS] = [0, 1, 2];
const OPEN_UP_TO = 4;
const view = { from: 0, to: 1, levels: [], rank: null, mark: null };
let savingView = 0;
let knownHash = location.hash;

function showTime(from, to) {
  const margin = (run.end - run.start) * 0.1;
  const length = clamp(to - from, 20 * run.tick, run.end - run.start + 2 * margin);
  view.from = clamp((from + to - length) / 2, run.start - margin, run.end + margin - length);
  view.to = view.from + length;
}

/** With as much again around it. */
const showAround = (from, to) => showTime(from - (to - from) / 2, to + (to - from) / 2);

function zoom(factor, about) {
  const length = view.to - view.from;
  factor = Math.max(factor, (20 * run.tick) / length);
  const from = about - (about - view.from) * factor;
  showTime(from, from + length * factor);
}

const pan = (ns) => showTime(view.from + ns, view.to + ns);

function usualLevels() {
  const lone = run.processes.length === 1 && !laneOf(run.processes[0], "gpu");
  const open = (process) => run.processes.length <= OPEN_UP_TO || process === processOf(view.rank);
  return run.processes.map((process) => (lone ? STACKS : open(process) ? STREAMS : COMPACT));
}

function showStall() {
  const { rank, start_ns, end_ns, view_start_ns, view_end_ns } = run.stall;
  Object.assign(view, { rank, mark: [start_ns, end_ns] });
  showTime(view_start_ns, view_end_ns);
  choose(null);
}

/** The numbers that the address gives under a name, if there are as many as expected. */
function numbersIn(address, name, count) {
  const numbers = address.get(name)?.split(",").map(parseFloat);
  return numbers?.length === count && numbers.every(Number.isFinite) ? numbers : null;
}

/** Returns whether the address named a view. A link may give only a step, or a rank and a mark. */
function readAddress() {
  knownHash = location.hash;
  const address = new URLSearchParams(knownHash.slice(1));
  const [time, mark, pick] = ["view", "mark", "pick"].map((name) => numbersIn(address, name, 2));
  const step = numbersIn(address, "step", 2);
  if (step) return showStep(step[0], step[1]);
  if (!time && !mark) return false;
  Object.assign(view, { mark, rank: numbersIn(address, "rank", 1)?.[0] ?? null });
  if (time) showTime(...time);
  else showAround(...mark);
  const levels = address.get("lanes") ?? "";
  const whole = /^[012]+$/.test(levels) && levels.length === run.processes.length;
  setLevels(whole ? [...levels].map(Number) : usualLevels());
  search(($("find").value = address.get("find") ?? ""));
  const process = pick && run.processes[pick[0]];
  const marked = !time && processOf(view.rank) && laneOf(processOf(view.rank), "gpu");
  if (process && pick[1] in process.start) choose(eventAt(process, pick[1]));
  else choose(marked && eventBehind(marked, (mark[0] + mark[1]) / 2, 0));
  if (time) box.scrollTop = numbersIn(address, "top", 1)?.[0] ?? 0;
  else scrollToRank();
  return true;
}

function writeAddress() {
  if (location.hash !== knownHash) return; // a link was just followed, and is yet to be read
  const values = {
    view: [view.from, view.to].map(Math.round),
    rank: view.rank,
    mark: view.mark,
    pick: choice && [choice.lane.process.number, choice.at],
    lanes: view.levels.join(""),
    top: Math.round(box.scrollTop) || null,
    find: $("find").value || null,
    phase,
  };
  const address = new URLSearchParams(Object.entries(values).filter(([, value]) => value !== null));
  try {
    history.replaceState(null, "", `#${String(address).replaceAll("%2C", ",")}`);
    knownHash = location.hash;
  } catch {
    // A sandboxed frame may have no address to change.
  }
}

/** After the user has changed the view. Browsers limit how often an address may change. */
function changed() {
  redraw();
  clearTimeout(savingView);
  savingView = setTimeout(writeAddress, 150);
}
