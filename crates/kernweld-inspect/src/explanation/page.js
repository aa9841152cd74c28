const $ = (id) => document.getElementById(id);
const canvas = $("canvas"), pen = canvas.getContext("2d");
const [tileWidth, tileHeight] = data.tile;
const strokes = { kept: ["#555", []], overlapped: ["#17b", []], dropped: ["#d22", [4, 3]] };
// A point (x, y) of the view is drawn at (left + x * zoom, top + y * zoom).
const camera = { left: 0, top: 0, zoom: 1 };
let view, hits = [], chosen = null;

// Only what is on the screen is drawn, and text only where it can be read, so the graph's size hardly matters.
function draw() {
  const { left, top, zoom } = camera, ratio = devicePixelRatio;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = canvas.clientHeight * ratio;
  pen.setTransform(zoom * ratio, 0, 0, zoom * ratio, left * ratio, top * ratio);
  const [x0, y0, x1, y1] = [-left, -top, canvas.clientWidth - left, canvas.clientHeight - top].map((edge) => edge / zoom);
  const seen = (a, b) => b.y + tileHeight > y0 && a.y < y1 && Math.max(a.x, b.x) + tileWidth > x0 && Math.min(a.x, b.x) < x1;
  const write = (text, x, y, colour) => {
    pen.fillStyle = colour;
    if (zoom > 0.35) pen.fillText(text, x, y);
  };
  pen.font = "12px sans-serif";
  pen.textAlign = "center";
  for (const { top, bottom, times } of view.frames) {
    pen.fillStyle = "#f1f1f1";
    pen.fillRect(6, top, view.width - 12, bottom - top);
    write(`× ${times}`, 31, (top + bottom) / 2 + 4, "#000");
  }
  for (const [kind, [colour, dashes]] of Object.entries(zoom > 0.05 ? strokes : {})) {
    pen.beginPath();
    for (const link of view.links) {
      const from = view.tiles[link.from], to = view.tiles[link.to], middle = (from.y + tileHeight + to.y) / 2;
      if (link.kind !== kind || !seen(from, to)) continue;
      pen.moveTo(from.x + tileWidth / 2, from.y + tileHeight);
      pen.bezierCurveTo(from.x + tileWidth / 2, middle, to.x + tileWidth / 2, middle, to.x + tileWidth / 2, to.y);
    }
    pen.strokeStyle = colour;
    pen.setLineDash(zoom > 0.35 ? dashes : []);
    pen.stroke();
  }
  pen.setLineDash([]);
  const found = new Set(hits);
  for (const tile of view.tiles.filter((tile) => seen(tile, tile))) {
    pen.fillStyle = found.has(tile) ? "#ffe200" : tile.fill;
    pen.fillRect(tile.x, tile.y, Math.max(tileWidth, 2 / zoom), Math.max(tileHeight, 1 / zoom));
    pen.strokeStyle = "#555";
    pen.lineWidth = tile === chosen ? 4 : 1;
    if (zoom > 0.2) pen.strokeRect(tile.x, tile.y, tileWidth, tileHeight);
    write(tile.lines[0], tile.x + tileWidth / 2, tile.y + (tile.lines[1] ? 15 : 22), "#000");
    write(tile.lines[1], tile.x + tileWidth / 2, tile.y + 29, "#444");
  }
  $("status").value = `${view.tiles.length} boxes, ${Math.round(zoom * 100)}%`;
}

function centre(x, y, zoom) {
  Object.assign(camera, { left: canvas.clientWidth / 2 - x * zoom, top: canvas.clientHeight / 2 - y * zoom, zoom });
  draw();
}

function fit() {
  centre(view.width / 2, view.height / 2, Math.min(1, canvas.clientWidth / view.width, canvas.clientHeight / view.height));
}

function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  factor = Math.min(4, Math.max(1e-5, camera.zoom * factor)) / camera.zoom;
  Object.assign(camera, { left: x - (x - camera.left) * factor, top: y - (y - camera.top) * factor, zoom: camera.zoom * factor });
  draw();
}

function choose(tile) {
  chosen = tile;
  if (tile) $("detail").textContent = tile.detail;
}

function nextHit() {
  const index = (hits.indexOf(chosen) + 1) % hits.length;
  $("hits").value = hits.length ? `${index + 1} of ${hits.length}` : $("search").value && "none";
  choose(hits[index]);
  if (chosen) centre(chosen.x + tileWidth / 2, chosen.y + tileHeight / 2, Math.max(camera.zoom, 1));
  else draw();
}

function matches(layout) {
  const wanted = $("search").value.trim().toLowerCase();
  return wanted ? layout.tiles.filter((tile) => tile.detail.toLowerCase().includes(wanted)) : [];
}

function search() {
  hits = matches(view);
  chosen = null;
  nextHit();
}

// A view opens at a size that can be read, at its top.
function show() {
  $("children").disabled = !data.views[`${$("view").value} children`];
  const folds = ["children", "repeats"].filter((fold) => $(fold).checked && !$(fold).disabled);
  view = data.views[[$("view").value, ...folds].join(" ")];
  const zoom = Math.max(0.4, Math.min(1, canvas.clientWidth / view.width));
  centre(view.width / 2, canvas.clientHeight / 2 / zoom, zoom);
  search();
}

for (const control of ["view", "repeats", "children"]) $(control).onchange = show;
$("in").onclick = () => zoomBy(1.5);
$("out").onclick = () => zoomBy(1 / 1.5);
$("fit").onclick = fit;
$("search").onkeydown = (event) => event.key === "Enter" && nextHit();
$("search").oninput = () => {
  // What is sought may be folded away.
  if (matches(view).length || !matches(data.views[$("view").value]).length) return search();
  $("repeats").checked = $("children").checked = false;
  show();
};
canvas.onwheel = (event) => {
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
};
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  camera.left += event.movementX;
  camera.top += event.movementY;
  draw();
};
canvas.onclick = (event) => {
  const x = (event.offsetX - camera.left) / camera.zoom, y = (event.offsetY - camera.top) / camera.zoom;
  choose(view.tiles.find((tile) => x >= tile.x && x <= tile.x + tileWidth && y >= tile.y && y <= tile.y + tileHeight));
  draw();
};
onresize = draw;
$("text").textContent = data.text;
show();
