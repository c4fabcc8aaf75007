// Shows the details of an item on hover, touch and focus, and moves between the items of a row with the arrow keys.

const GAP = 8;
const tip = /** @type {HTMLElement} */ (document.getElementById("tip"));

/** @type {Element | null} */
let described = null;
/** Whether the last press was a touch, and the item whose details were showing then. */
let press = { isTouch: false, described: /** @type {Element | null} */ (null) };

/** @param {Event} event @returns {Element | null} */
function itemOf(event) {
  return event.target instanceof Element ? event.target.closest("[data-tip]") : null;
}

/** @returns {void} */
function place() {
  if (!described?.isConnected) {
    tip.hidden = true;
    return;
  }
  const box = described.getBoundingClientRect();
  const left = box.left + box.width / 2 - tip.offsetWidth / 2;
  const above = box.top - tip.offsetHeight - GAP;
  tip.style.left = `${Math.max(GAP, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - GAP))}px`;
  tip.style.top = `${above < GAP ? box.bottom + GAP : above}px`;
}

/** @param {Element | null} item @param {boolean} [withLink] @returns {void} */
function describe(item, withLink = false) {
  described = item;
  tip.hidden = item === null;
  tip.textContent = item?.getAttribute("data-tip") || item?.getAttribute("aria-label") || "";
  const href = item?.getAttribute("href");
  if (withLink && href) tip.append(" ", Object.assign(document.createElement("a"), { href, textContent: "Open" }));
  place();
}

document.addEventListener("pointerover", (event) => event.pointerType === "mouse" && describe(itemOf(event)));
document.addEventListener("pointerdown", (event) => {
  press = { isTouch: event.pointerType !== "mouse", described };
});
document.addEventListener("focusin", (event) => {
  if (event.target instanceof Element && event.target.matches(":focus-visible")) describe(itemOf(event));
});
document.addEventListener("scroll", place, { passive: true });

// A finger cannot hover, so the first tap shows the details and the second follows the link.
document.addEventListener("click", (event) => {
  const item = itemOf(event);
  if (!press.isTouch || (item && item === press.described) || tip.contains(/** @type {Node} */ (event.target))) return;
  if (item) event.preventDefault();
  describe(item, true);
});

/**
 * In a group whose rows have `data-row` places, the nearest item that is a row above or below. Each has its place in `data-at`.
 * @param {Element} group @param {HTMLElement[]} items @param {number} at @param {string} key @returns {number | undefined}
 */
function nextInColumn(group, items, at, key) {
  const row = Number(group.getAttribute("data-row"));
  const places = items.map((item) => Number(item.dataset.at));
  if (row && key === "ArrowUp") return places.filter((place) => place <= places[at] - row).length - 1;
  if (row && key === "ArrowDown") return places.filter((place) => place < places[at] + row).length;
  return undefined;
}

document.addEventListener("keydown", (event) => {
  press.isTouch = false;
  if (event.key === "Escape") describe(null);
  const group = event.target instanceof Element ? event.target.closest("[data-keys]") : null;
  if (!group || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const items = /** @type {HTMLElement[]} */ ([...group.querySelectorAll("a[href], [tabindex]")]);
  const at = items.indexOf(/** @type {HTMLElement} */ (event.target));
  const within = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: items.length - 1 }[event.key];
  const next = within ?? nextInColumn(group, items, at, event.key);
  if (next === undefined) return;
  event.preventDefault();
  items[next]?.focus();
});
