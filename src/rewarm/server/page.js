// Names of files, models and classes reach the page only as text, never as markup.
const $ = (selector, within = document) => within.querySelector(selector);
const options = $("#options");
const cards = new Set();
const NOISE_NAMES = ["Low", "Medium", "High", "Highest"];
const SETTLE_MILLISECONDS = 250;
const CANVAS_SIDE = 1000;
let model, task, settling;
let token = sessionStorage.getItem("token") ?? "";
let queue = Promise.resolve();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function table(header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const made = element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
  return element("div", { className: "list", tabIndex: 0 }, made);
}

const percent = (score) => `${(100 * score).toFixed(1)} %`;

async function decoded(url) {
  const image = element("img", { src: url, draggable: false });
  return image.decode().then(() => image, () => null); // a browser cannot show every format that the service reads
}

function drawn(image, found) {
  // Boxes and text stay sharp on a small image too.
  const zoom = Math.max(1, CANVAS_SIDE / Math.max(found.width, found.height));
  const canvas = element("canvas", { width: found.width * zoom, height: found.height * zoom, role: "img" });
  const pen = canvas.getContext("2d");
  const line = Math.max(canvas.width, canvas.height) / 300;
  const textHeight = 10 * line;
  pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  Object.assign(pen, { lineWidth: line, font: `${7.5 * line}px system-ui, sans-serif`, textBaseline: "middle" });
  for (const each of [...found.detections].reverse()) {
    const [x0, y0, x1, y1] = each.box.map((edge) => edge * zoom);
    const text = `${each.label.slice(0, 60)} ${each.score.toFixed(2)}`;
    const width = pen.measureText(text).width + 2 * line;
    const [left, top] = [Math.max(Math.min(x0, canvas.width - width), 0), Math.max(y0 - textHeight, 0)];
    pen.strokeStyle = pen.fillStyle = `hsl(${(each.index * 222.5) % 360} 100% 68%)`;
    pen.strokeRect(x0, y0, x1 - x0, y1 - y0);
    pen.fillRect(left, top, width, textHeight);
    pen.fillStyle = "black";
    pen.fillText(text, left + line, top + textHeight / 2);
  }
  return canvas;
}

function comparison(before, after) {
  const slider = element("input", { type: "range", value: 50, ariaLabel: "How much of the original is shown" });
  const frame = element("div", { className: "compare" }, after, Object.assign(before, { className: "before" }));
  const split = () => frame.style.setProperty("--split", `${slider.value}%`);
  frame.style.setProperty("--aspect", after.naturalWidth / after.naturalHeight);
  frame.onpointerdown = frame.onpointermove = (event) => {
    if (!event.buttons) return;
    const { left, width } = frame.getBoundingClientRect();
    slider.value = (100 * (event.clientX - left)) / width;
    split();
  };
  slider.oninput = split;
  split();
  return [frame, element("div", { className: "slider quiet" }, "Before", slider, "After")];
}

const view = (...children) => element("div", { className: "view", hidden: !children[0] }, ...children.filter(Boolean));

function shapeOf(value) {
  return Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : [];
}

// Each returns a summary, what to show, and the downloads as [title, ending of the name, blob].
const SHOW = {
  async detect(answer, image) {
    const found = JSON.parse(await answer.text());
    const summary = `${found.detections.length} found`;
    const canvas = image && Object.assign(drawn(image, found), { ariaLabel: `The image with its boxes: ${summary}` });
    const rows = found.detections.map((each) => [each.label, percent(each.score)]);
    const downloads = [["Download JSON", ".json", answer]];
    if (canvas) downloads.unshift(["Download image", "_boxes.png", await new Promise((done) => canvas.toBlob(done))]);
    return [summary, [view(canvas), ...(rows.length ? [table(["Class", "Score"], rows)] : [])], downloads];
  },
  async classify(answer, image) {
    const { classes } = JSON.parse(await answer.text());
    const rows = classes.map((each) => [each.label, percent(each.score)]);
    return [classes[0].label, [view(image), table(["Class", "Score"], rows)], [["Download JSON", ".json", answer]]];
  },
  async upscale(answer, image, card) {
    const after = await decoded(card.url(answer));
    if (after) after.alt = "The result";
    const summary = after ? `${after.naturalWidth} × ${after.naturalHeight}` : "Done";
    const shown = image && after ? view(...comparison(image, after)) : view(after);
    return [summary, [shown], [["Download", `_upscaled.${answer.type.split("/")[1]}`, answer]]];
  },
  async predict(answer, image) {
    const rows = Object.entries(JSON.parse(await answer.text())).map(([name, value]) => {
      const first = [value].flat(Infinity).slice(0, 6).map((number) => number?.toPrecision(4) ?? "NaN");
      return [name, shapeOf(value).join(" × "), first.join(", ")];
    });
    const shown = [view(image), table(["Output", "Shape", "First values"], rows)];
    return [`${rows.length} output(s)`, shown, [["Download JSON", ".json", answer]]];
  },
};

class Card {
  constructor(file) {
    Object.assign(this, { file, urls: [], turn: 0, root: $("#card").content.firstElementChild.cloneNode(true) });
    $("h2", this.root).textContent = file.name;
    $(".retry", this.root).onclick = () => this.start();
    $(".remove", this.root).onclick = () => this.remove();
    cards.add(this);
  }

  url(blob) {
    this.urls.push(URL.createObjectURL(blob));
    return this.urls.at(-1);
  }

  cancel() {
    this.request?.abort();
    return ++this.turn;
  }

  remove() {
    this.cancel();
    this.urls.forEach(URL.revokeObjectURL);
    cards.delete(this);
    this.root.remove();
    $("#files").focus();
  }

  state(name, text, share) {
    const progress = $("progress", this.root);
    this.root.dataset.state = name;
    $(".status", this.root).textContent = name === "failed" ? "" : text;
    $(".error", this.root).hidden = name !== "failed";
    $("[role=alert]", this.root).textContent = name === "failed" ? text : "";
    progress.hidden = name !== "busy";
    if (share === undefined) progress.removeAttribute("value");
    else progress.value = share;
  }

  // One at a time, so that a dropped folder does not fill the service's queue.
  start() {
    const turn = this.cancel();
    this.state("busy", "Waiting…", 0);
    queue = queue.then(() => turn === this.turn && this.run(turn));
  }

  async run(turn) {
    const [started, earlier] = [performance.now(), this.urls.splice(0)];
    try {
      const answer = await this.send();
      const seconds = (performance.now() - started) / 1000;
      const image = await decoded(this.url(this.file));
      if (image) image.alt = "The original";
      const [summary, shown, downloads] = await SHOW[task](answer, image, this);
      if (turn !== this.turn) return;
      this.show(shown, downloads);
      this.state("done", `${summary}, in ${seconds.toFixed(2)} s`);
    } catch (error) {
      if (turn !== this.turn) return;
      this.show([], []);
      this.state("failed", error.message);
    } finally {
      earlier.forEach(URL.revokeObjectURL);
    }
  }

  show(shown, downloads) {
    const stem = this.file.name.replace(/\.[^.]*$/, "");
    const link = ([title, ending, blob]) => element("a", { href: this.url(blob), download: stem + ending }, title);
    $(".result", this.root).replaceChildren(...shown);
    $(".downloads", this.root).replaceChildren(...downloads.map(link));
  }

  send() {
    if (this.file.size > model.max_body) {
      throw new Error(`The file is over this service's limit of ${model.max_body.toLocaleString("en")} bytes.`);
    }
    const request = (this.request = new XMLHttpRequest()); // unlike fetch, it tells how far an upload is
    request.open("POST", `${task}?${new URLSearchParams(new FormData(options))}`);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.responseType = "blob";
    request.upload.onprogress = (event) => this.state("busy", "Uploading…", event.loaded / (event.total || 1));
    request.upload.onload = () => this.state("busy", "Working…");
    return new Promise((resolve, reject) => {
      request.onerror = request.onabort = () => reject(new Error("The service cannot be reached, or the file read."));
      request.onload = async () => {
        if (request.status === 200) resolve(request.response);
        else reject(new Error(await refusal(request.response, request.status)));
      };
      request.send(this.file);
    });
  }
}

function refusal(body, status) {
  return body.text().then((text) => JSON.parse(text).detail).catch(() => `The service answered with status ${status}.`);
}

function add(files) {
  if (!model) return;
  const added = [...files].map((file) => new Card(file));
  $("#results").prepend(...added.map((card) => card.root));
  added.forEach((card) => card.start());
}

function showOptions() {
  const { noise, style, scale } = options.elements;
  const levels = model.noise_levels.map((level) => new Option(NOISE_NAMES[level], level));
  noise.replaceChildren(...(levels.length ? [new Option("None", -1), ...levels] : []));
  style.replaceChildren(...model.styles.map((name) => new Option(name === "art" ? "Artwork" : "Photo", name)));
  scale.value = model.scale ?? 2;
  for (const label of options.querySelectorAll("[data-task]")) {
    const control = $("[name]", label);
    label.hidden = control.disabled = label.dataset.task !== task || control.options?.length === 0;
  }
  if (task === "predict") $("#files").accept += ",.npy,.npz";
  document.title = `${model.name} – rewarm`;
  $("#name").textContent = model.name;
  $("#about").textContent = `rewarm ${task}, on ${model.placement}`;
  options.hidden = false;
}

async function connect() {
  let problem = "";
  try {
    const answer = await fetch("model", { headers: token ? { Authorization: `Bearer ${token}` } : {} });
    $("#login").hidden = answer.status !== 401;
    if (answer.ok) {
      model = await answer.json();
      [task] = model.tasks;
      showOptions();
    } else if (answer.status === 401) {
      $("#about").textContent = "This service needs its token.";
      problem = token && "That token is wrong.";
      $("#token").focus();
    } else problem = await refusal(answer, answer.status);
  } catch {
    problem = "The service cannot be reached. Reload the page to try again.";
  }
  Object.assign($("#problem"), { textContent: problem, hidden: !problem });
}

$("#login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", (token = $("#token").value.trim()));
  connect();
};
$("#files").onchange = (event) => {
  add(event.target.files);
  event.target.value = "";
};
options.onsubmit = (event) => event.preventDefault();
options.oninput = () => ($("#threshold-value").textContent = Number(options.elements.threshold.value).toFixed(2));
options.onchange = (event) => {
  if (!event.target.name || !event.target.reportValidity()) return;
  clearTimeout(settling);
  settling = setTimeout(() => [...cards].reverse().forEach((card) => card.start()), SETTLE_MILLISECONDS);
};
document.onpaste = (event) => add(event.clipboardData.files);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
connect();
