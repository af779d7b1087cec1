// Asks the router for its state every second, and hands that to each part of the page.

import { call, key } from "./api.js";
import { byId } from "./dom.js";
import { offerModels } from "./playground.js";
import { plot } from "./plots.js";
import { showTables } from "./tables.js";

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 5000;
const main = document.querySelector("main");

function showTrouble(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
  main.classList.toggle("stale", Boolean(text));
}

function showSignIn(needed) {
  main.hidden = byId("summary").hidden = needed;
  byId("sign-in").hidden = !needed;
  byId("forget-key").hidden = needed || !key.get();
  if (needed) byId("key").focus();
}

async function poll() {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
    const read = async (path) => (await call(path, undefined, signal)).json();
    const [{ pools }, { workers, discovery_age_seconds: away }, { data: models }] =
      await Promise.all(["pools", "workers", "v1/models"].map(read));
    showSignIn(false);
    showTrouble(away ? `The API server has been away for ${Math.round(away)} s.` : "");
    showTables(pools, workers);
    plot(pools);
    offerModels(models);
  } catch (error) {
    if (error.status === 401) {
      showTrouble(key.get() ? error.message : "");
      key.forget();
      return showSignIn(true);
    }
    showTrouble(error.status ? error.message : "The router does not answer. Trying again.");
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  key.set(byId("key").value.trim());
  event.target.reset();
  poll();
});
byId("forget-key").addEventListener("click", () => {
  key.forget();
  location.reload();
});

poll();
