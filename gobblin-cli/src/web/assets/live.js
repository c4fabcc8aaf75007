// Keeps a page fresh, for as long as its <main> asks for that, and says so whenever it is not.

/** An answer that takes longer than this makes the page say that it is out of date. */
const PATIENCE_MS = 5000;
/** A request is given up after this long, as its connection may be dead. */
const TIMEOUT_MS = 20000;
const RETRY_MS = 3000;
/** A log is followed while the bottom of its page is no further away than this. */
const FOLLOW_MARGIN_PX = 150;

/** @type {{ morph: (old: Element, fresh: Element, options: object) => void }} */
const idiomorph = Reflect.get(window, "Idiomorph");
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const notice = /** @type {HTMLElement} */ (document.getElementById("stale"));

let updatedAt = Date.now();
let isFetching = false;
/** @type {number | undefined} */
let timer;

/** @returns {number} */
function intervalMs() {
  return Number(main.dataset.refresh ?? 0) * 1000;
}

/** @param {string} reason @returns {void} */
function showStale(reason) {
  const text = `Not updating: ${reason}. This page shows ${main.dataset.time}.`;
  // A screen reader would read it out again.
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = false;
}

/**
 * What someone has typed or chosen is theirs.
 * @param {string} name @param {Element} element @returns {boolean}
 */
function mayUpdateAttribute(name, element) {
  return !((name === "value" && element instanceof HTMLInputElement) || name === "selected");
}

/** @param {Response} response @param {Document} page @returns {string} */
function describeFailure(response, page) {
  if (response.status === 401) return "the token has changed; reload the page to give the new one";
  if (response.redirected) return "the server now leads elsewhere; reload the page to sign in";
  const title = page.querySelector("#problem h1")?.textContent;
  if (title && response.status === 404) return "this is no longer in the history";
  return title?.toLowerCase() ?? `the server answers with the status ${response.status}`;
}

/** Whether the page has the end of a log, and that is in view. @returns {boolean} */
function isFollowing() {
  const isAtBottom = innerHeight + scrollY >= document.documentElement.scrollHeight - FOLLOW_MARGIN_PX;
  return isAtBottom && main.querySelector("[data-follow]") !== null;
}

/** @returns {void} */
function scrollToBottom() {
  scrollTo(0, document.documentElement.scrollHeight);
}

/** @returns {URL} */
function addressToFetch() {
  // The address must not repeat a password that the page was opened with.
  const address = new URL(location.origin + location.pathname + location.search);
  const firstLine = main.querySelector("[data-from]")?.getAttribute("data-from");
  if (firstLine && !isFollowing()) address.searchParams.set("from", firstLine);
  return address;
}

/** @returns {Promise<void>} */
async function update() {
  const response = await fetch(addressToFetch(), {
    headers: { "x-gobblin-refresh": "1" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main[data-refresh]");
  // What was true a while ago is of more use than a page about the outage.
  if (!fresh || (!response.ok && !main.querySelector("#problem"))) {
    showStale(describeFailure(response, page));
    return;
  }
  const wasFollowing = isFollowing();
  idiomorph.morph(main, fresh, { callbacks: { beforeAttributeUpdated: mayUpdateAttribute } });
  if (wasFollowing) scrollToBottom();
  document.title = page.title;
  notice.hidden = true;
  updatedAt = Date.now();
}

/** @returns {Promise<void>} */
async function refresh() {
  if (isFetching || document.hidden || intervalMs() === 0) return;
  isFetching = true;
  clearTimeout(timer);
  // The tab may have been hidden, or the machine asleep.
  if (notice.hidden && Date.now() - updatedAt > intervalMs() + PATIENCE_MS) showStale("waiting for the server");
  const patience = setTimeout(showStale, PATIENCE_MS, "no answer from the server");
  try {
    await update();
  } catch {
    showStale("no answer from the server");
  }
  clearTimeout(patience);
  isFetching = false;
  timer = setTimeout(refresh, notice.hidden ? intervalMs() : RETRY_MS);
}

document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  // The browser has kept what was typed to leave this page, which its lists know nothing of.
  for (const form of document.forms) form.reset();
  refresh();
});
addEventListener("online", refresh);
if (main.querySelector("[data-follow=live]") && !location.hash) scrollToBottom();
timer = setTimeout(refresh, intervalMs());
