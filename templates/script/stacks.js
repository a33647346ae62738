// Reads the host's stacks: which thread matters at a time, and where its time went.

/** A process's threads. Each has the lanes of its stack, outermost first, and that of its calls. */
function threadsOf(process) {
  if (process.threads) return process.threads;
  const byLabel = new Map();
  for (const lane of process.lanes.filter(({ kind }) => kind === "stack" || kind === "calls")) {
    const label = lane.label.startsWith("Thread") ? lane.label : "";
    if (!byLabel.has(label)) byLabel.set(label, { stack: [], calls: null });
    const thread = byLabel.get(label);
    if (lane.kind === "calls") thread.calls = lane;
    else thread.stack.push(lane);
  }
  process.threads = [...byLabel.values()];
  return process.threads;
}

/** Annotations and code are two stacks, one below the other. This tells where the second begins. */
function beginsStack(stack, depth) {
  const [outer, lane] = [stack[depth - 1], stack[depth]];
  if (outer && lane.beginsStack === undefined) {
    const { start, end } = lane.process;
    lane.beginsStack = false;
    for (let at = lane.first; at < lane.last && !lane.beginsStack; at++)
      lane.beginsStack = !eventNear(outer, (start[at] + end[at]) / 2, 0);
  }
  return !outer || lane.beginsStack;
}

/** The share of some time in which a thread shows anything. */
function shownShare({ stack }, from, to) {
  const outermost = stack.filter((_, depth) => beginsStack(stack, depth));
  const covered = (lane) => sum(overlapping(lane, from, to), ({ start, end }) => end - start);
  return Math.max(0, ...outermost.map(covered)) / (to - from);
}

/** The thread that a GPU waited for: the next to make a call, unless another shows more. */
function threadDuring(process, from, to) {
  const threads = threadsOf(process);
  if (threads.length < 2) return threads[0];
  const nextCall = ({ calls }) => {
    const at =
      calls && bisect(calls.first, calls.last, (one) => process.end[one] > (from + to) / 2);
    return calls && at < calls.last ? process.start[at] : Number.MAX_VALUE;
  };
  const inTurn = [...threads].sort((one, other) => nextCall(one) - nextCall(other));
  const shares = inTurn.map((thread) => shownShare(thread, from, to));
  return inTurn[shares[0] > 0.5 ? 0 : shares.indexOf(Math.max(...shares))];
}

/** The spans that hold most of an event, outermost first. */
function stackAround(event) {
  const { lane } = event;
  const [start, end] = [startOf(event), endOf(event)];
  const own = threadsOf(lane.process).find((one) => one.calls === lane || one.stack.includes(lane));
  const stack = (own ?? threadDuring(lane.process, start, end))?.stack ?? [];
  const holds = (one) =>
    2 * (Math.min(endOf(one), end) - Math.max(startOf(one), start)) >= end - start;
  return stack
    .filter((one) => lane.kind !== "stack" || one.first < lane.first)
    .map((one) => eventNear(one, (start + end) / 2, 0))
    .filter((one) => one && holds(one));
}

/** A call tree's node has the time of a name below its callers, and its callees by name. */
const newNode = (name, parent = null) => ({ name, parent, ns: 0, children: new Map() });

const largestFirst = (nodes) => [...nodes].sort((one, other) => other.ns - one.ns);

/** A step's marker states its number or its batch, which would give each step a branch. */
const withoutCounters = (name) =>
  isLabel(name) ? name.replace(/(?<![a-zA-Z\d])\d+|(?<=s[qk])\d+/g, "N") : name;

/** Adds what a process's host ran in some time to a call tree. */
function addToTree(root, process, from, to, weight = 1) {
  const stack = threadDuring(process, from, to)?.stack ?? [];
  const descend = (node, depth, low, high) => {
    if (depth >= stack.length || high <= low) return;
    let next = depth + 1;
    while (next < stack.length && !beginsStack(stack, next)) next++;
    for (const span of overlapping(stack[depth], low, high)) {
      descend(node, next, low, span.start);
      const name = withoutCounters(nameOf(span));
      if (!node.children.has(name)) node.children.set(name, newNode(name, node));
      const child = node.children.get(name);
      child.ns += (span.end - span.start) * weight;
      descend(child, depth + 1, span.start, span.end);
      low = span.end;
    }
    descend(node, next, low, high);
  };
  root.ns += (to - from) * weight;
  descend(root, 0, from, to);
}

/** The innermost nodes that have at least this much time. */
function innermostOver(node, least) {
  const large = [...node.children.values()].filter((child) => child.ns >= least);
  if (large.length) return large.flatMap((child) => innermostOver(child, least));
  return node.parent ? [node] : [];
}

/** The stretches of some time in which a GPU waited for its own host. */
function hostGaps(process, from, to) {
  const lane = laneOf(process, "gpu");
  const isOwn = ({ at }) =>
    key.causes[process.label[at]].category === "cpu" && !process.style[at] && !shareOf(lane, at);
  return lane ? [...overlapping(lane, from, to)].filter(isOwn) : [];
}
