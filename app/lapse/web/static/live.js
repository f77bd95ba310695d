// Keeps each [data-live] part of the page current, by asking for the page again.

const REST = 2000;
// A button that has just changed under the pointer or the focus takes no press for this long.
const HOLD = 700;
let latest = 0;
let pointer = null;

for (const type of ["pointermove", "pointerdown"]) addEventListener(type, ({ x, y }) => (pointer = [x, y]), { passive: true });

// Returns the new page, or null if it could not be had.
export async function refresh() {
  const parts = document.querySelectorAll("[data-live]");
  if (!parts.length) return null;
  const turn = ++latest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  const html = await response?.text().catch(() => null);
  const page = response?.ok && html && !response.redirected ? new DOMParser().parseFromString(html, "text/html") : null;
  if (turn !== latest) return page;
  if (response?.redirected || (response?.status === 404 && !document.querySelector("[data-unsaved]"))) location.reload();
  document.querySelector("#stale").hidden = Boolean(page) || response?.status === 404;
  if (!page) return null;
  // It changes if the person has signed in again in another tab.
  document.querySelector("meta[name=csrf-token]").content = page.querySelector("meta[name=csrf-token]").content;
  const fresh = page.querySelectorAll("[data-live]");
  keepingAim(() => parts.forEach((part, place) => update(part, fresh[place])));
  return page;
}

const underPointer = () => pointer && document.elementFromPoint(...pointer)?.closest("[data-call]");

// Rows move and buttons change their meaning. Focus follows its button, as from Pause to Resume,
// and a press that was meant for the old button must not reach the new one.
function keepingAim(change) {
  const [pointed, focused] = [underPointer(), document.activeElement];
  change();
  if (underPointer() !== pointed) hold(underPointer());
  if (focused.isConnected) return;
  const successor = [...document.querySelectorAll("a, [data-call]")].find((each) => place(each) === place(focused));
  (successor ?? document.querySelector("main")).focus({ preventScroll: true });
  if (successor && purpose(successor) !== purpose(focused)) hold(successor);
}

function hold(button) {
  if (!button) return;
  button.ariaDisabled = "true";
  setTimeout(() => (button.ariaDisabled = null), HOLD);
}

// A link or button is kept only if it still does the same thing, so focus never slides onto
// another row's button.
const purpose = (node) => [node.nodeName, ...["href", "data-call", "data-body"].map((name) => node.getAttribute?.(name))].join();
const place = (node) => node.dataset.place ?? purpose(node);
const OURS = ["aria-disabled", "aria-busy"];

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element) || purpose(shown) !== purpose(fresh)) return shown.replaceWith(fresh.cloneNode(true));
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name) && !OURS.includes(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((child, index) => (before[index] ? update(before[index], child) : shown.append(child.cloneNode(true))));
  before.slice(after.length).forEach((child) => child.remove());
}

export async function keepFresh() {
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
  for (;;) {
    await new Promise((wake) => setTimeout(wake, REST));
    if (!document.hidden && !document.querySelector("dialog[open]")) await refresh();
  }
}
