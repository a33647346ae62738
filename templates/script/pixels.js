// Paints lanes. Each pixel stacks its fills by the share of its time that they take, so that a
// million events read as truly as ten.

const BLOCK = 4;
/** Events within this many pixels are painted from their sums. */
const BLUR = 1.5;
/** So that an event of no length still shows. */
const TRACE = 1e-4;

/** Gives `add` the start, end, fill and weight of each part of an event. */
function eachPart(lane, at, add) {
  const { start, end, fill, collectiveAt, collectives } = lane.process;
  const row = collectiveAt[at];
  if (row < 0) return add(start[at], end[at], fill[at], shareOf(lane, at) || 1);
  const waited = Math.min(start[at] + collectives.wait[row] * run.tick, end[at]);
  const began = Math.min(waited + collectives.unexplained[row] * run.tick, end[at]);
  const cause = collectives.cause[row];
  if (waited > start[at])
    add(start[at], waited, cause < 0 ? paints.unblamedWait : paints.wait[cause], 1);
  if (began > waited) add(waited, began, paints.unexplained, 1);
  add(began, end[at], fill[at], 1);
}

function setFills({ kind, first, last, process: { label, style, fill } }) {
  if (kind === "calls" || kind === "steps") {
    return fill.fill(kind === "calls" ? paints.calling : paints.blocked, first, last);
  }
  const { cpu, gpu, wait } = paints;
  const byLabel = { gpu: [gpu, wait], cpu: [cpu, cpu], core: [gpu] }[kind];
  const isStack = kind === "stack";
  for (let at = first; at < last; at++) {
    if (byLabel) fill[at] = byLabel[style[at]][label[at]];
    else if (isStack) fill[at] = label[at] & 1 ? paints.running : paints.blocked;
    else fill[at] = paints.operation[style[at]];
  }
}

/** Sums each fill's time before each block of events, so that any run of blocks costs one step. */
function sumBlocks(lane) {
  const { start, end, fill, link, collectiveAt } = lane.process;
  const count = Math.ceil((lane.last - lane.first) / BLOCK);
  const sums = fills.map(() => null);
  const sumsOf = (one) => (sums[one] ??= new Float64Array(count + 1));
  for (let at = lane.first; at < lane.last; at++) {
    const block = (((at - lane.first) / BLOCK) | 0) + 1;
    if (collectiveAt[at] < 0 && !(lane.ofCauses && link[at]))
      sumsOf(fill[at])[block] += end[at] - start[at];
    else sumParts(lane, at, sumsOf, block);
  }
  lane.sums = sums.map((one) => one && summed(one));
  lane.fills = [...sums.keys()].filter((one) => sums[one]);
}

function sumParts(lane, at, sumsOf, block) {
  eachPart(lane, at, (from, to, one, weight) => (sumsOf(one)[block] += (to - from) * weight));
}

/** For each fill, how much of each pixel of a row it covers. */
class Cover {
  constructor(width, from, to) {
    this.width = width;
    this.from = from;
    this.to = to;
    this.scale = width / (to - from);
    this.shares = new Float32Array(fills.length * width);
    this.addPart = this.add.bind(this);
  }

  add(start, end, fill, weight) {
    const { width, from, scale, shares } = this;
    let left = Math.max((start - from) * scale, 0);
    const right = Math.min((end - from) * scale + TRACE, width);
    for (let x = left | 0; left < right; left = ++x) {
      shares[fill * width + x] += (Math.min(x + 1, right) - left) * weight;
    }
  }

  addSums({ fills, sums }, block, next, start, end) {
    for (let n = 0; n < fills.length; n++) {
      const time = sums[fills[n]][next] - sums[fills[n]][block];
      if (time) this.add(start, end, fills[n], time / (end - start));
    }
  }

  /** How many blocks from the event `first` lie within a blur, by doubling. It may be none. */
  blurredBlocks({ process: { start, reach } }, first, high) {
    const blur = BLUR / this.scale;
    let blocks = 0;
    for (let more = 1; first + more * BLOCK <= high; more *= 2) {
      if (reach[first + more * BLOCK - 1] - start[first] >= blur) break;
      blocks = more;
    }
    return blocks;
  }

  /** Returns the lane's events that last `least` or more, other than a thinned stretch's bins. */
  addLane(lane, least) {
    const { start, end, reach, fill, link, collectiveAt } = lane.process;
    const [low, high] = within(lane, this.from, this.to);
    const long = [];
    let block = ((low - lane.first) / BLOCK) | 0;
    while (lane.first + block * BLOCK < high) {
      const first = lane.first + block * BLOCK;
      const blocks = this.blurredBlocks(lane, first, high);
      if (blocks) {
        const until = Math.max(reach[first + blocks * BLOCK - 1], start[first] + 1);
        this.addSums(lane, block, block + blocks, start[first], until);
        block += blocks;
        continue;
      }
      for (let at = Math.max(first, low), stop = Math.min(first + BLOCK, high); at < stop; at++) {
        const isBin = lane.ofCauses && link[at] !== 0;
        if (isBin || collectiveAt[at] >= 0) eachPart(lane, at, this.addPart);
        else this.add(start[at], end[at], fill[at], 1);
        if (!isBin && end[at] - start[at] >= least) long.push(at);
      }
      block++;
    }
    return long;
  }

  /** Paints `height` lines from `top`, where `whole` covers a pixel fully, and starts afresh. */
  paint(image, top, height, used, whole) {
    const { width, shares } = this;
    const pixels = new Int32Array(image.data.buffer);
    const bottom = Math.min(top + height, image.height);
    for (let x = 0; x < width; x++) {
      let total = 0;
      for (let n = 0; n < used.length; n++) total += shares[used[n] * width + x];
      const scale = total && Math.max(height / Math.max(total, whole), 2 / total);
      for (let n = 0, sum = 0, y = bottom - 1; n < used.length && total; n++) {
        const share = shares[used[n] * width + x];
        if (!share) continue;
        shares[used[n] * width + x] = 0;
        const { solid, gaps } = fills[used[n]];
        const edge = Math.max((top + height - (sum += share) * scale + 0.5) | 0, 0);
        for (; y >= edge; y--) pixels[y * width + x] = ((x + y) & 7) < 3 ? solid : gaps;
      }
    }
  }
}
