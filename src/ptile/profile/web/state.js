// What the user is looking at. Each part of the page listens for changes, and none calls another.
const SHORTEST_VIEW = 8;
const view = { from: 0, span: total };
// `event`, `tile` and `finding` are what is picked. `place` is the chosen line, and `sites` is all that runs from it.
let picked = { sites: new Set() };
const viewListeners = [], pickListeners = [];

function show(from, span) {
  view.span = clamp(span, Math.min(SHORTEST_VIEW, total), total);
  view.from = clamp(from, 0, total - view.span);
  for (const listener of viewListeners) listener();
}

// The `anchor` stays where it is on the screen.
function zoom(factor, anchor) {
  const span = clamp(view.span * factor, Math.min(SHORTEST_VIEW, total), total);
  show(anchor - ((anchor - view.from) * span) / view.span, span);
}

function fit(some) {
  const from = Math.min(...some.map((event) => event.left)), to = Math.max(...some.map((event) => event.end));
  const margin = Math.max((to - from) / 2, 20);
  show(from - margin, to - from + 2 * margin);
}

function pick(choice = {}) {
  const place = choice.place ?? (choice.event?.site ?? choice.tile?.site)?.chain[0];
  picked = { ...choice, place, sites: place ? sitesAt(place) : new Set() };
  for (const listener of pickListeners) listener();
}

// Picks an event, and moves the view to its end unless some of it is in sight.
function goTo(event, also = {}) {
  if (!event) return;
  if (event.right < view.from || event.left > view.from + view.span) show(event.right - view.span / 2, view.span);
  pick({ ...also, event });
}

function goToFinding(finding) {
  const marked = finding.lines.filter((line) => line.event).map((line) => line.event);
  if (marked.length) fit(marked);
  pick({ finding, place: finding.lines[0]?.site.chain[0] });
}
