// Running a schedule's past slots: count them, ask, and then run exactly those.

import { call } from "./api.js";
import { confirmed, toast } from "./console.js";
import { refresh } from "./live.js";

const form = document.querySelector("#backfill");
const written = (instant) => instant.slice(0, 19).replace("T", " ");

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  if (button.ariaBusy) return;
  const ask = (more) => call("POST", form.dataset.url, { body: JSON.stringify({ ...Object.fromEntries(new FormData(form)), ...more }) });
  button.ariaBusy = "true";
  form.querySelector(".mistake").textContent = "";
  try {
    const { count, first, last } = await ask({ dry_run: true });
    const slots = `${count.toLocaleString("en")} past slot${count === 1 ? "" : "s"}`;
    if (await confirmed(`Run ${slots}, from ${written(first)} to ${written(last)}?`, button)) {
      await ask({ count });
      toast(`Queued ${slots}, to run in order.`);
      await refresh();
    }
  } catch (problem) {
    form.querySelector(".mistake").textContent = problem.message;
  }
  button.ariaBusy = null;
});
