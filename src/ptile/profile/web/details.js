// Describes what is picked, with links to what it depends on.
const details = byId("details");
const MOST_LINKS = 6;

// Following a link rebuilds the details, so the focus moves to the timeline, where the keys go on from the pick.
function link(text, action) {
  add(details, "button", text).onclick = () => {
    action();
    byId("lanes").focus({ preventScroll: true });
  };
}

function linkToEvents(role, others, from) {
  for (const event of others.slice(0, MOST_LINKS)) {
    const core = event.lane.core === from.lane.core ? "" : ` of ${event.lane.core}`;
    link(`${role} ${event.site.name} at ${placeOf(event.site)}, on ${event.lane.pipe}${core}`, () => goTo(event));
  }
  if (others.length > MOST_LINKS) add(details, "p", `and ${number(others.length - MOST_LINKS)} more`, "note");
}

function linkToCallers(site) {
  for (const place of site.chain.slice(1)) link(`Called from ${placeName(place)}`, () => pick({ ...picked, place }));
}

function describeEvent(event) {
  add(details, "h2", headline(event));
  add(details, "p", `${placeOf(event.site)}, on ${event.lane.core}`);
  add(details, "p", timing(event) + (event.critical ? "; on the critical path" : ""));
  if (event.kind === WORK && event.right < event.end) {
    add(details, "p", `Its last ${counted(event.end - event.right, "cycle")} overlap the next instruction, and are not drawn.`, "note");
  }
  const sets = setsFor(event);
  linkToEvents("Set by", sets, event);
  if (event.kind === WAIT && !sets.length && data.leftOut) add(details, "p", "Its set may be among the events that are left out.", "note");
  if (event.cause && !sets.length) linkToEvents(isStall(event) ? "Ended by" : "Follows", [event.cause], event);
  linkToEvents("Taken by", waitsFor(event), event);
  for (const finding of findings.filter((each) => each.lines.some((line) => line.event === event))) {
    link(`Part of ${findingName(finding)}: ${finding.message}`, () => goToFinding(finding));
  }
  linkToCallers(event.site);
}

const findingName = (finding) => `${findings.indexOf(finding) + 1}. ${finding.severity}[${finding.kind}]`;

function describeFinding(finding) {
  add(details, "h2", `${findingName(finding)}: ${finding.message}`, finding.severity);
  for (const { site, text, event } of finding.lines) {
    link(`${placeOf(site)} ${text}`, () => (event ? goTo(event, { finding }) : pick({ finding, place: site.chain[0] })));
  }
  if (finding.fix) add(details, "p", `Help: ${finding.fix}`);
  const repeats = finding.count > 1 ? [`it happens ${number(finding.count)} times; this is the first`] : [];
  for (const note of [...finding.notes, ...repeats]) add(details, "p", note, "note");
}

function describeTile(tile) {
  add(details, "h2", tile.site ? `${tile.name}: ${tile.site.name}` : tile.name);
  if (tile.bytes) add(details, "p", `${bytesOf(tile)} of ${tile.buffer.name}`);
  add(details, "p", tile.idle ?? `used from cycle ${number(tile.cycles[0])} to ${number(tile.cycles[1])}`);
  const overlaps = (other) => other.name !== tile.name && other.bytes?.[0] < tile.bytes?.[1] && tile.bytes[0] < other.bytes[1];
  const sharers = new Set(tile.buffer.tiles.filter(overlaps).map((other) => other.name));
  if (sharers.size) add(details, "p", `It shares bytes with ${[...sharers].join(", ")}.`);
  if (!tile.site) return;
  add(details, "p", `Declared at ${placeOf(tile.site)}`);
  linkToCallers(tile.site);
}

function describeLine(place) {
  const bars = events.filter((event) => picked.sites.has(event.site) && isBar(event));
  add(details, "h2", placeName(place));
  add(details, "p", `The timeline has ${counted(bars.length, "bar")} from this line.`);
  if (bars.length) link("Go to the first", () => goTo(best(bars, (event) => -event.start)));
  if (bars.length) link("Go to the longest", () => goTo(best(bars, lengthOf)));
}

function describeNothing() {
  add(details, "h2", "Nothing is picked");
  add(details, "p", "Click a bar, a row or a line of source, or use the arrow keys in the timeline. The wheel zooms, and dragging moves.");
  add(details, "p", "Tall bars are work, and a red line above one marks the critical path. Pale strips are stalls. An arrow leads from a set to its wait.", "note");
}

pickListeners.push(() => {
  details.replaceChildren();
  if (picked.event) describeEvent(picked.event);
  else if (picked.finding) describeFinding(picked.finding);
  else if (picked.tile) describeTile(picked.tile);
  else if (picked.place) describeLine(picked.place);
  else describeNothing();
  details.scrollTop = 0;
});
