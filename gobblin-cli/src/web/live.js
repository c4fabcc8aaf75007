// Keeps a page fresh, for as long as its <main> asks for that.


/** @returns {Promise<void>} */
async function refresh() {
  const selection = getSelection();
  const isInUse = document.activeElement?.matches("input, main :focus-visible") || (selection && !selection.isCollapsed);
  if (!document.hidden && !isInUse) {
    /** @type {HTMLElement | null} */
    let main = null;
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      main = page.querySelector("main");
      if (main) {
        document.querySelector("main")?.replaceWith(main);
        document.title = page.title;
      }
    } catch {
      // The notice below says so, and the next round tries again.
    }
    document.getElementById("stale")?.toggleAttribute("hidden", main !== null);
  }
  schedule();
}

/** @returns {void} */
function schedule() {
  const seconds = Number(document.querySelector("main")?.dataset.refresh);
  if (seconds > 0) setTimeout(refresh, seconds * 1000);
}

schedule();
