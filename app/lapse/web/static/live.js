// Keeps each [data-live] part of the page current, by asking for the page again.

const REST = 2000;
let latest = 0;

export async function refresh() {
  const parts = document.querySelectorAll("[data-live]");
  if (!parts.length) return;
  const turn = ++latest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  const html = await response?.text().catch(() => null);
  if (turn !== latest) return;
  if (response?.redirected || response?.status === 404) return location.reload();
  const isFresh = Boolean(response?.ok && html);
  document.querySelector("#stale").hidden = isFresh;
  if (!isFresh) return;
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelectorAll("[data-live]");
  parts.forEach((part, place) => update(part, fresh[place]));
}

// A link or button is kept only if it still does the same thing. So focus survives a refresh, and
// yet never slides onto another row's button.
const purpose = (node) =>
  [node.nodeName, ...["href", "data-call", "data-body"].map((name) => node.getAttribute?.(name))].join();

function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element) || purpose(shown) !== purpose(fresh)) return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((child, place) => (before[place] ? update(before[place], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

export async function keepFresh() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, REST));
    // Rows must not move under a pointer that is about to press one of their buttons.
    const isAiming = matchMedia("(hover: hover)").matches && document.querySelector("td.actions:hover");
    if (!document.hidden && !isAiming && !document.querySelector("dialog[open]")) await refresh();
  }
}
