// The buffer map. Each buffer is drawn to the scale of its capacity, and each tile has a row on the timeline's scale.
const tiles = [], hues = new Map();
const amount = (bytes) => (bytes < 1024 ? `${bytes} B` : `${+(bytes / 1024).toFixed(1)} KiB`);
const bytesOf = (tile) => `bytes ${number(tile.bytes[0])} to ${number(tile.bytes[1])} (${amount(tile.bytes[1] - tile.bytes[0])})`;

function occupancy({ used, reserved, capacity }) {
  const taken = `${amount(used)} used${reserved ? `, ${amount(reserved)} reserved` : ""}`;
  return capacity ? `${taken}, ${amount(Math.max(capacity - used - reserved, 0))} free of ${amount(capacity)}` : `${taken}; this target has no limit`;
}

function addExtent(strip, [low, high], size, className) {
  const extent = add(strip, "div", "", className);
  Object.assign(extent.style, { left: `${(100 * low) / size}%`, width: `${(100 * (high - low)) / size}%` });
  return extent;
}

function addTile(section, strip, tile, size) {
  tiles.push(tile);
  if (!hues.has(tile.name)) hues.set(tile.name, (hues.size * 67 + 207) % 360);
  const colour = `hsl(${hues.get(tile.name)} 60% 82%)`, choose = () => pick({ tile });
  tile.row = asRow(add(section, "div", "", "tile"), choose);
  const text = add(tile.row, "span"), life = add(tile.row, "div", "", "life");
  add(text, "b", tile.name);
  add(text, "span", [tile.bytes && bytesOf(tile), tile.idle].filter(Boolean).join(": "));
  if (tile.cycles) {
    add(life, "div").style.cssText = `--start: ${tile.cycles[0]}; --length: ${tile.cycles[1] - tile.cycles[0]}; background: ${colour}`;
  }
  if (!tile.bytes) return;
  tile.extent = Object.assign(addExtent(strip, tile.bytes, size, tile.cycles ? "used" : "idle"), { onclick: choose, title: tile.name });
  if (tile.cycles) Object.assign(tile.extent.style, { background: colour, zIndex: 1 });
}

function buildBuffers(panel) {
  add(panel, "p", "The buffers of block 0. Reserved addresses are hatched. A tile's bar spans its first use to its last, on the timeline's scale.", "note");
  add(panel, "p", "No tile has that name.").id = "no-tile";
  for (const buffer of data.buffers) {
    const section = (buffer.section = add(panel, "section", "", "buffer")), heading = add(section, "h3");
    add(heading, "span", buffer.name);
    add(heading, "span", occupancy(buffer), "note");
    const strip = add(add(section, "div", "addresses", "note addresses"), "div", "", "capacity");
    const size = buffer.capacity || buffer.tiles.reduce((most, tile) => Math.max(most, tile.bytes?.[1] ?? 0), 1);
    for (const span of buffer.held) addExtent(strip, span, size, "reserved");
    for (const tile of buffer.tiles) addTile(section, strip, Object.assign(tile, { buffer, site: sites[tile.site] }), size);
  }
  filterTiles("");
  viewListeners.push(() => (panel.style.cssText = `--from: ${view.from}; --span: ${view.span}`));
}

// Shows only the tiles with this in their names, and returns the best match. A tile may go by another name in a helper
// or its caller, so if no name matches, the lines that made the tiles are searched.
function filterTiles(query) {
  const word = query.trim().toLowerCase(), has = (text) => text?.toLowerCase().includes(word);
  const byName = tiles.filter((tile) => has(tile.name));
  const byLine = (tile) => tile.site?.chain.some(([file, line]) => has(files[file].texts.get(line)));
  const found = new Set(byName.length ? byName : tiles.filter(byLine));
  for (const tile of tiles) tile.row.hidden = !found.has(tile);
  for (const buffer of data.buffers) buffer.section.hidden = !buffer.tiles.some((tile) => found.has(tile));
  byId("no-tile").hidden = found.size > 0 || !word;
  return best(found, (tile) => tile.name.toLowerCase() === word);
}

pickListeners.push(() => {
  for (const tile of tiles) for (const part of [tile.row, tile.extent]) part?.classList.toggle("chosen", tile === picked.tile);
  picked.tile?.row.scrollIntoView({ block: "nearest" });
});
