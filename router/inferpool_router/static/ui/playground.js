// The playground's form and its list of turns.

import { call } from "./api.js";
import { byId, element, update } from "./dom.js";
import { TASKS } from "./tasks.js";
import { reasons } from "./why.js";

const MAX_FILE_MIB = 20;
const PLAYERS = { image: "img", audio: "audio", video: "video" };

let capabilities = new Map();
let history = [];
let running = null;

const can = (word) => capabilities.get(byId("model").value)?.includes(word) ?? false;
const currentTask = () => TASKS[byId("task").value];

export function offerModels(models) {
  capabilities = new Map(models.map((model) => [model.id, model.capabilities]));
  offer(byId("model"), [...capabilities.keys()]);
  fitForm();
}

function offer(select, values) {
  const chosen = select.value;
  update(select, values.map((value) => element("option", { value }, value)));
  if (values.includes(chosen) && select.value !== chosen) select.value = chosen;
}

// Shows only what the chosen model can do.
function fitForm() {
  const able = Object.keys(TASKS).filter((name) => can(TASKS[name].needs));
  // A pool that has never started has no capabilities yet.
  offer(byId("task"), able.length ? able : Object.keys(TASKS));
  const task = currentTask();
  const kinds = Object.entries(task.accepts ?? {}).filter(([word]) => can(word));
  const file = byId("file");
  file.accept = kinds.map(([, kind]) => kind).join(",");
  file.hidden = !kinds.length;
  file.required = Boolean(task.needsFile) && !file.hidden;
  if (file.hidden) file.value = "";
  byId("speak-choice").hidden = !(task === TASKS.Chat && can("audio_output"));
  byId("text").placeholder = task.hint;
  byId("send").disabled = !capabilities.size;
}

function addTurn(className, ...children) {
  const turn = element("div", { className: `turn ${className}` }, ...children);
  byId("turns").append(turn);
  follow();
  return turn;
}

function follow() {
  byId("turns").scrollTop = byId("turns").scrollHeight;
}

const writerOf = (paragraph) => (text) => {
  paragraph.append(text);
  follow();
};

function asDataUrl(file) {
  if (file.size > MAX_FILE_MIB * 2 ** 20) throw new Error(`${file.name} is above ${MAX_FILE_MIB} MiB.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function preview(file, src) {
  const tag = PLAYERS[file.type.split("/")[0]];
  return tag ? element(tag, { src, alt: file.name, controls: true, onload: follow }) : file.name;
}

async function ask(task, input, signal) {
  const question = addTurn("question", element("p", {}, input.text));
  const thoughts = element("p", { className: "quiet" });
  const said = element("p", { className: "said" });
  const why = element("ul", { className: "why" }, element("li", {}, "Waiting for a worker…"));
  const answer = addTurn("answer", thoughts, said, why);
  const show = {
    think: writerOf(thoughts),
    say: writerOf(said),
    play: (src) => why.before(element("audio", { src, controls: true, autoplay: true })),
  };
  let explanation;
  try {
    const dataUrl = input.file && (await asDataUrl(input.file));
    if (dataUrl) question.prepend(preview(input.file, dataUrl));
    const body = task.body({ ...input, dataUrl });
    explanation = await (await call(`explain/${task.path}`, body, signal)).json();
    const began = performance.now();
    const explain = (headers) =>
      why.replaceChildren(...reasons(headers, (performance.now() - began) / 1000, explanation));
    const reply = await call(task.path, body, signal).catch((error) => {
      explain(error.headers);
      throw error;
    });
    explain(reply.headers);
    input.history.push(...((await task.read(reply, show, body)) ?? []));
  } catch (error) {
    if (!explanation) why.replaceChildren();
    const [className, text] = signal.aborted ? ["quiet", "Stopped."] : ["bad", error.message];
    why.before(element("p", { className }, text));
  }
  answer.classList.add("done");
  follow();
}

function setRunning(controller) {
  running = controller;
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = byId("text").value.trim();
  const [file] = byId("file").files;
  if (running || !(text || file)) return;
  const speak = byId("speak").checked && !byId("speak-choice").hidden;
  const input = { model: byId("model").value, can, text, file, speak, history };
  byId("text").value = byId("file").value = "";
  setRunning(new AbortController());
  await ask(currentTask(), input, running.signal);
  setRunning(null);
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});

function clear() {
  running?.abort();
  history = [];
  byId("turns").replaceChildren();
}

byId("clear").addEventListener("click", clear);
byId("stop").addEventListener("click", () => running.abort());
byId("task").addEventListener("change", fitForm);
byId("model").addEventListener("change", () => {
  clear();
  fitForm();
});
