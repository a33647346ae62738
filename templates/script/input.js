// What the pointer, the wheel, the keys and the buttons do.

const NEAR_PIXELS = 3;

const zoomBy = (factor) => zoom(factor, timeInFocus());
const panBy = (share) => pan(share * (view.to - view.from));
const showWhole = () => showTime(run.start, run.end);

const KEYS = {
  ArrowLeft: () => panBy(-0.15),
  ArrowRight: () => panBy(0.15),
  ArrowUp: () => stepRow(-1),
  ArrowDown: () => stepRow(1),
  "+": () => zoomBy(1 / 1.6),
  "=": () => zoomBy(1 / 1.6),
  "-": () => zoomBy(1.6),
  0: showWhole,
  ",": () => stepEvent(-1),
  ".": () => stepEvent(1),
  f: () => choice && fitChoice(),
  F: () => choice && fitChoice(),
  "/": () => $("find").focus(),
  Enter: () => choice && cycleLevel(choice.lane.process),
  Escape: () => choose(null),
};

/** What lies under the pointer: a time, and a process's name or an event. */
function pointedAt({ offsetX, offsetY }) {
  const y = offsetY < AXIS ? -1 : offsetY + box.scrollTop;
  const pixel = (view.to - view.from) / plotWidth();
  const time = view.from + Math.max(offsetX - gutter(), 0) * pixel;
  if (offsetX < gutter())
    return { time, process: bands.find((one) => one.top <= y && y < one.bottom)?.process };
  const lane = rows.find((row) => row.y <= y && y < row.y + ROW)?.lane;
  return { time, event: lane && eventBehind(lane, time, NEAR_PIXELS * pixel) };
}

/** Runs an action of the user's, and then shows and stores the view. */
function on(target, type, action) {
  target.addEventListener(type, (event) => action(event) === false || changed(), {
    passive: false,
  });
}

function listenToPointer(canvas) {
  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    drag = {
      x: event.clientX,
      y: event.clientY,
      from: view.from,
      top: box.scrollTop,
      moved: false,
    };
  });
  on(canvas, "pointermove", (event) => {
    const { process, event: pointed } = drag ? {} : pointedAt(event);
    canvas.style.cursor = drag?.moved ? "grabbing" : process ? "pointer" : "";
    showTip(pointed, event.clientX, event.clientY);
    if (!drag) return false;
    const [across, down] = [drag.x - event.clientX, drag.y - event.clientY];
    if (!(drag.moved ||= Math.hypot(across, down) > NEAR_PIXELS)) return false;
    pan(drag.from + (across * (view.to - view.from)) / plotWidth() - view.from);
    box.scrollTop = drag.top + down;
  });
  on(canvas, "pointerup", (event) => {
    const clicked = drag && !drag.moved && pointedAt(event);
    drag = null;
    if (clicked?.process) cycleLevel(clicked.process);
    else if (clicked) choose(clicked.event);
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", () => showTip(null));
  on(canvas, "dblclick", (event) => Boolean(pointedAt(event).event && choice) && fitChoice());
  on(canvas, "wheel", (event) => {
    const [across, down] = [event.deltaX, event.deltaY].map(
      (delta) => delta * (event.deltaMode ? 30 : 1),
    );
    showTip(null);
    if (event.ctrlKey || event.metaKey)
      zoom(Math.exp(clamp(down, -50, 50) / 120), pointedAt(event).time);
    else if (event.shiftKey || Math.abs(across) > Math.abs(down))
      panBy((across || down) / plotWidth());
    else if (box.scrollHeight <= box.clientHeight) return false;
    else return;
    event.preventDefault();
  });
}

function listenToMap(map) {
  const centre = (event) => {
    if (event.buttons !== 1) return false;
    map.setPointerCapture(event.pointerId);
    pan(
      run.start +
        (event.offsetX / map.clientWidth) * (run.end - run.start) -
        (view.from + view.to) / 2,
    );
  };
  on(map, "pointerdown", centre);
  on(map, "pointermove", centre);
}

function listenToControls() {
  on(box, "keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key))
      return false;
    event.preventDefault();
    KEYS[event.key]();
  });
  on($("zoom-in"), "click", () => zoomBy(0.5));
  on($("zoom-out"), "click", () => zoomBy(2));
  on($("whole"), "click", showWhole);
  on($("lanes"), "change", () => setAllLevels(Number($("lanes").value)));
  if ($("phase")) on($("phase"), "change", showFlame);
  on($("find"), "input", () => search($("find").value));
  on($("find"), "keydown", (event) => event.key === "Enter" && stepMatch(event.shiftKey ? -1 : 1));
  if (run.stall) on($("stall"), "click", () => [showStall(), scrollToRank()]);
}
