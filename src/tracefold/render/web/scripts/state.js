// The view's state lives in the URL's fragment, so that a link or a reload brings it back.

// Where the history has this, the browser brings back the scroll position itself.
const VISITED = { visited: true };

export let state = {};
export let render = () => {};

export function readState(fragment = location.hash) {
  return Object.fromEntries(new URLSearchParams(fragment.slice(1)));
}

export function linkTo(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(given)}`;
}

/** Change the state. With `step`, the browser's back button undoes the change. */
export function go(changes, step = false) {
  const url = new URL(location.href);
  url.hash = linkTo({ ...state, ...changes });
  state = readState(url.hash);
  if (step) history.replaceState({ ...VISITED, left: document.activeElement.getAttribute("href") }, "");
  history[step ? "pushState" : "replaceState"](VISITED, "", url);
  render();
}

export function goAfresh(values) {
  state = {};
  go(values, true);
}

export const listed = (key) => new Set(state[key]?.split("_"));

export function toggled(key, id) {
  const ids = listed(key);
  if (!ids.delete(id)) ids.add(id);
  return { [key]: [...ids].join("_") };
}

export const isTyping = (event) => event.target.matches("input, select, textarea");
export const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;

/** A browser may forbid its storage, or have none left. The page then only forgets more. */
export function remember(storage, key, value) {
  try {
    window[storage].setItem(`tracefold ${key}`, JSON.stringify(value ?? null));
  } catch {
    // See above.
  }
}

export function recall(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(`tracefold ${key}`));
  } catch {
    return null;
  }
}

/** Show and focus what the state points at. `straggler 3` falls back to `straggler`. */
export function land() {
  const shown = [...document.querySelectorAll("[data-at]")].filter((each) => !each.closest("[hidden]"));
  const place = state.at ?? (state.focus ? "marked" : "");
  const named = (name) => shown.find((each) => each.dataset.at === name);
  const target = named(place) ?? named(place.split(" ")[0]);
  if (!target) return false;
  if (!target.hasAttribute("tabindex")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  const { top, bottom } = target.getBoundingClientRect();
  const isLow = bottom > innerHeight * (place === "marked" ? 0.7 : 1);
  if (top < 0 || isLow) target.scrollIntoView({ block: bottom - top < innerHeight * 0.8 ? "center" : "start" });
  return true;
}

/** After Back, on the link by which the view was left. */
function refocus(href) {
  const link = [...document.links].find((each) => href && each.getAttribute("href") === href && each.checkVisibility());
  link?.focus({ preventScroll: true });
}

export function start(draw) {
  render = draw;
  const restore = () => {
    state = readState();
    render();
    if (history.state) return refocus(history.state.left);
    history.replaceState(VISITED, "");
    land();
  };
  addEventListener("popstate", restore);
  restore();
  document.body.dataset.ready = "";
}
