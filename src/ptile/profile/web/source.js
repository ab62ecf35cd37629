// The source around the lines that the profile names. It follows the pick.
const source = asList(byId("source"));
const citedPlaces = findings.flatMap((finding) => finding.lines.flatMap((line) => line.site.chain.slice(0, 1)));

files.forEach((file, fileNumber) => {
  add(source, "h2", file.name).title = file.path;
  file.rows = new Map();
  file.lines.forEach(([line, text], k) => {
    const place = [fileNumber, line], row = asRow(add(source, "div", text || " ", "line"), () => pick({ place }));
    row.dataset.line = line;
    row.classList.toggle("after-gap", k > 0 && !file.texts.has(line - 1));
    row.classList.toggle("cited", citedPlaces.some((cited) => samePlace(cited, place)));
    file.rows.set(line, row);
  });
});

pickListeners.push(() => {
  source.querySelector(".chosen")?.classList.remove("chosen");
  const row = picked.place && files[picked.place[0]].rows.get(picked.place[1]);
  if (!row) return;
  row.classList.add("chosen");
  const below = row.offsetTop - source.scrollTop;
  if (below < 0 || below + row.offsetHeight > source.clientHeight) source.scrollTop = row.offsetTop - source.clientHeight / 2;
});
