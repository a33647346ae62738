// The flame graph of what the hosts ran while their GPUs waited for them.

const MAX_FLAME_GAPS = 4000;
const MAX_FLAME_ROWS = 24;
const FLAME_ROW = 20;
const MIN_FLAME_SHARE = 0.004;
const MIN_NAMED_SHARE = 0.025;
/** A caller that spends this much of its time in one callee adds a row, and says nothing. */
const PASSES_ON_SHARE = 0.97;
const UNRECORDED = "Outside all functions and annotations in the timeline";

/** The gaps of every drawn rank, in the steps of the chosen phase. */
function gapsInPhase() {
  return run.processes.flatMap((process) => {
    const lane = laneOf(process, "steps");
    if (!phase) return hostGaps(process, run.start, run.end);
    const steps = lane ? [...overlapping(lane, run.start, run.end)] : [];
    const own = steps.filter((step) => (nameOf(step).split(", ")[1] ?? "unknown") === phase);
    return own.flatMap(({ start, end }) => hostGaps(process, start, end));
  });
}

/** Of very many gaps, every long one is read, and a sample of the short ones stands for the rest. */
function lostTimeTree() {
  const [root, gaps] = [newNode("All"), gapsInPhase()];
  const total = sum(gaps, ({ start, end }) => end - start);
  const stride = gaps.length > MAX_FLAME_GAPS ? total / MAX_FLAME_GAPS : 0;
  let skipped = 0;
  for (const { lane, start, end } of gaps) {
    const length = end - start;
    if (length >= stride) addToTree(root, lane.process, start, end);
    else if ((skipped += length) >= stride) {
      addToTree(root, lane.process, start, end, stride / length);
      skipped -= stride;
    }
  }
  return root;
}

/** Without a box of its own, the time in which the timeline shows no code would be blank. */
function addUnrecordedTime(root) {
  const ns = root.ns - sum(root.children.values(), (child) => child.ns);
  root.children.set(UNRECORDED, { ...newNode(UNRECORDED, root), ns });
}

function withoutPassingCallers(node) {
  const [largest] = largestFirst(node.children.values());
  const passesOn = largest?.ns >= PASSES_ON_SHARE * node.ns && largest.children.size;
  return passesOn ? withoutPassingCallers(largest) : node;
}

/** A box is narrow, so the function comes before its file. */
const flameLabel = (name) =>
  distinctPart(name)
    .replace(/^(.*\(\d+\)): (.*)/, "$2 $1")
    .replace(/^<built-in (?:method|function) (\w+).*/, "$1")
    .replace(/^autograd::engine::evaluate_function: /, "");

function drawFlame(root, top = root) {
  const boxes = [];
  let rowCount = 0;
  const add = (node, row, left) => {
    const text = node.ns >= MIN_NAMED_SHARE * top.ns ? flameLabel(node.name) : "";
    const made = element("button", isLabel(node.name) ? "label" : "", text);
    made.ariaLabel = node.name;
    made.title = `${node.name}: ${duration(node.ns)}, ${percent(node.ns / root.ns)} of this time`;
    const [x, width] = [left, node.ns].map((ns) => `${(100 * ns) / top.ns}%`);
    Object.assign(made.style, { left: x, width, top: `${row * FLAME_ROW}px` });
    made.tabIndex = node.ns > 0.1 * top.ns ? 0 : -1;
    made.addEventListener("click", () => {
      drawFlame(root, node === top ? root : node);
      $("flame").firstChild.focus({ preventScroll: true });
    });
    boxes.push(made);
    rowCount = Math.max(rowCount, row + 1);
    for (const child of row + 1 < MAX_FLAME_ROWS ? largestFirst(node.children.values()) : []) {
      if (child.ns >= MIN_FLAME_SHARE * top.ns) add(withoutPassingCallers(child), row + 1, left);
      left += child.ns;
    }
  };
  add(top, 0, 0);
  $("flame").replaceChildren(...boxes);
  $("flame").style.height = `${rowCount * FLAME_ROW}px`;
}

function showFlame() {
  if (!$("flame")) return;
  const root = lostTimeTree();
  $("flame-box").hidden = !root.children.size;
  if (!root.children.size) return;
  addUnrecordedTime(root);
  $("flame-note").textContent =
    `It covers ${duration(root.ns)} of waiting, added up over the ranks, and skips callers that ` +
    "only call one other function. Choose a box to widen it, and the top one to go back.";
  drawFlame(root);
}
