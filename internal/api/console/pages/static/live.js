// Keeps a page's #live element up to date, by fetching the page again. Pages work without this.
"use strict";

// The server draws the button only while there is something to follow, and says there how often to look.
const button = () => document.getElementById("pause");
let paused = false;
let shown = document.getElementById("live")?.innerHTML;

function showState(problem) {
  const control = button();
  if (!control) return;
  control.hidden = false;
  control.textContent = problem ?? (paused ? "Paused" : "Live");
  control.title = paused ? "Resume updates" : "Pause updates";
  control.classList.toggle("on", !paused && !problem);
}

function replace(live, fresh) {
  // The keyboard's place is kept: on the control that leads to the same address, or else the same button.
  const focused = live.contains(document.activeElement) ? document.activeElement : null;
  const key = (control) => control.getAttribute("href") ?? (control.id || control.textContent);
  shown = fresh.innerHTML;
  live.replaceChildren(...fresh.childNodes);
  showState();
  if (focused) [...live.querySelectorAll("a, button")].find((c) => key(c) === key(focused))?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  const live = document.getElementById("live");
  // Nothing moves while text is selected, or under a click that has begun.
  const busy = paused || !getSelection().isCollapsed || live.matches(":active");
  if (fresh.innerHTML !== shown && !busy) replace(live, fresh);
}

async function follow() {
  const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  while (button()) {
    await sleep(button().dataset.seconds);
    if (paused || document.hidden) continue;
    try {
      await refresh();
      showState();
    } catch {
      // A daemon in trouble is not helped by being asked often, and each refusal leaves a record.
      showState("Reconnecting…");
      await sleep(15);
    }
  }
}

document.addEventListener("click", (event) => {
  if (event.target === button()) {
    paused = !paused;
    showState();
  }
  const menu = document.querySelector("details.tenant");
  if (menu && !menu.contains(event.target)) menu.open = false;
});

showState();
follow();
