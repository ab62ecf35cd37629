// The mouse and the keyboard in the timeline. Either can do all that the other can.
const ZOOM_PER_PIXEL = 0.0025, PINCH_GAIN = 4, ZOOM_STEP = 1.5, DRAG_FROM = 4;
const WHEEL_UNITS = [1, 33, 400];  // pixels, for a wheel that counts in pixels, lines or pages

const panBy = (pixels) => show(view.from + (pixels / plotWidth) * view.span, view.span);
const showAll = () => show(0, total);

// Keys zoom about the picked event if it is in sight, and otherwise about the middle.
function zoomBy(factor) {
  const { event } = picked, to = view.from + view.span, inSight = event && event.right >= view.from && event.left <= to;
  zoom(factor, inSight ? (Math.max(event.left, view.from) + Math.min(event.right, to)) / 2 : view.from + view.span / 2);
}

function onWheel(wheel) {
  if (wheel.offsetX < GUTTER) return;  // there the wheel scrolls through the cores
  wheel.preventDefault();
  const unit = WHEEL_UNITS[wheel.deltaMode], across = wheel.deltaX * unit, down = wheel.deltaY * unit;
  if (wheel.shiftKey || Math.abs(across) > Math.abs(down)) panBy(across || down);
  else zoom(Math.exp(down * ZOOM_PER_PIXEL * (wheel.ctrlKey ? PINCH_GAIN : 1)), toCycle(wheel.offsetX));
}

function listenToPointer(canvas) {
  let last = null, travelled = 0;
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.onpointerdown = (pointer) => {
    [last, travelled] = [pointer, 0];
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onlostpointercapture = () => (last = null);
  canvas.onpointermove = (pointer) => {
    const event = last ? undefined : eventAt(pointer.offsetX, pointer.offsetY);
    showTip(event && `${headline(event)}\n${placeOf(event.site)}\n${timing(event)}`, pointer);
    if (!last) return;
    const across = last.clientX - pointer.clientX, down = last.clientY - pointer.clientY;
    [last, travelled] = [pointer, travelled + Math.hypot(across, down)];
    byId("lanes").scrollTop += down;
    panBy(across);
  };
  canvas.onpointerleave = () => showTip();
  canvas.onclick = (pointer) => travelled < DRAG_FROM && pick({ event: eventAt(pointer.offsetX, pointer.offsetY) });
  canvas.ondblclick = showAll;
}

// The lane's bar at a cycle, or the nearest one. Work comes before a stall.
function nearest(lane, cycle) {
  const bars = lane.events.filter(isBar), distance = (event) => Math.max(event.left - cycle, cycle - event.right, 0);
  return best(bars.length ? bars : lane.events, (event) => (event.kind === WORK) / 2 - distance(event));
}

function stepAlong(from, step) {
  let k = from.index + step;
  while (from.lane.events[k] && !isBar(from.lane.events[k])) k += step;
  return from.lane.events[k];
}

function stepAcross(from, step, isGoal = () => true) {
  let k = from.lane.position + step;
  while (lanes[k] && !isGoal(lanes[k])) k += step;
  return lanes[k] && nearest(lanes[k], clamp((from.left + from.right) / 2, view.from, view.from + view.span));
}

// With nothing picked, a key that moves the pick starts at the top left of the view.
function moving(next) {
  return () => {
    const first = lanes.find((lane) => lane.inSight);
    goTo(picked.event ? next(picked.event) : first && nearest(first, view.from), { finding: picked.finding });
  };
}

const TIMELINE_KEYS = {
  ArrowRight: moving((event) => stepAlong(event, 1)),
  ArrowLeft: moving((event) => stepAlong(event, -1)),
  ".": moving((event) => event.lane.events[event.index + 1]),
  ",": moving((event) => event.lane.events[event.index - 1]),
  ArrowDown: moving((event) => stepAcross(event, 1)),
  ArrowUp: moving((event) => stepAcross(event, -1)),
  PageDown: moving((event) => stepAcross(event, 1, (lane) => lane.opensCore)),
  PageUp: moving((event) => stepAcross(event, -1, (lane) => lane.opensCore)),
  Home: moving((event) => event.lane.events.find(isBar)),
  End: moving((event) => event.lane.events.findLast(isBar)),
  Enter: moving(before),
  "Shift+Enter": moving(after),
  "Shift+ArrowRight": () => panBy(plotWidth / 5),
  "Shift+ArrowLeft": () => panBy(-plotWidth / 5),
};
const PAGE_KEYS = {
  "+": () => zoomBy(1 / ZOOM_STEP),
  "=": () => zoomBy(1 / ZOOM_STEP),
  "-": () => zoomBy(ZOOM_STEP),
  0: showAll,
  f: () => picked.event && fit([picked.event]),
  "/": () => byId("search").focus(),
  "?": () => byId("help").togglePopover(),
  Escape: () => (byId("help").matches(":popover-open") ? byId("help").hidePopover() : pick()),
};

// The timeline also gets the keys while nothing has the focus, as on a page that has just been opened.
function onKey(key) {
  const name = key.key.length === 1 ? key.key.toLowerCase() : (key.shiftKey ? "Shift+" : "") + key.key;
  const inTimeline = key.target === byId("lanes") || key.target === document.body;
  const action = PAGE_KEYS[name] ?? (inTimeline && TIMELINE_KEYS[name]);
  if (!action || key.ctrlKey || key.metaKey || key.altKey || key.target === byId("search")) return;
  key.preventDefault();
  showTip();
  action();
}

listenToPointer(byId("timeline"));
document.onkeydown = onKey;
byId("zoom-in").onclick = PAGE_KEYS["+"];
byId("zoom-out").onclick = PAGE_KEYS["-"];
byId("zoom-all").onclick = showAll;
