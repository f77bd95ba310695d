import { call } from "./api.js";
import { toast } from "./console.js";
import { refresh } from "./live.js";

const form = document.querySelector("#new-token");
const issued = document.querySelector("#issued");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  try {
    issued.querySelector("code").textContent = (await call("POST", "/api/tokens", { body })).token;
  } catch (problem) {
    return toast(problem.message, true);
  }
  issued.hidden = false;
  form.reset();
  refresh();
});
