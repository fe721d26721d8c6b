// Logs in, finds the page for the address, and keeps it up to date.
// A page is {title, load, view}, and `view` is a function of what `load` returned.

import { Refusal, get, link, place, request } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { job } from "./job.js";
import { overview } from "./overview.js";
import { accounting, cpus, shares } from "./policy.js";
import { pilot, sites } from "./sites.js";
import { submission, submissions } from "./submissions.js";
import { submit } from "./submit.js";
import { card, empty } from "./widgets.js";

const REFRESH_MS = 2000;
const REST = 20; // times as long as a load took, so that a costly page asks less often
const LONGEST_REST_MS = 15000;
const SECTIONS = {
  "": overview, sites, jobs: submissions, shares, cpus, accounting, submit,
};
const [top, trouble, main] = ["top", "trouble", "main"].map((id) => document.getElementById(id));

let viewer = null;
let draw = () => {};
let timer = 0;
let loads = 0;
let loginProblem = "";

function pageAt({ page, id }) {
  if (page === "jobs" && id) return id.includes(".") ? job : submission;
  if (page === "sites" && id) return pilot;
  if (Object.hasOwn(SECTIONS, page)) return SECTIONS[page];
  throw new Refusal(404, "there is no such page");
}

function setTheme(theme) {
  if (!theme) return;
  localStorage.theme = document.documentElement.style.colorScheme = theme;
}

function flipTheme() {
  const dark = localStorage.theme ? localStorage.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(dark ? "light" : "dark");
}

function drawHeader() {
  const logOut = () => request("DELETE", "/session").then(refresh);
  const sections = Object.entries(SECTIONS).filter(([, page]) => !page.forAdmins || viewer?.user.role === "admin");
  patch(top,
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h("a.brand", { href: link("") }, h("img", { src: "/static/icon.svg", alt: "" }), "Pilotage"),
    viewer && h("nav", { "aria-label": "Pages" }, sections.map(([path, { title }]) =>
      h("a", { href: link(path), "aria-current": path === place().page && "page" }, title))),
    h("div.account",
      viewer && h("span.quiet", viewer.user.name),
      h("button.plain", { onclick: flipTheme, "aria-label": "Switch between light and dark" }, "◐"),
      viewer && h("button.plain", { onclick: logOut }, "Log out")));
}

const loggedOut = () => card(null, empty("Log in from your terminal",
  loginProblem && `${sentence(loginProblem)}. `,
  "Run ", h("code", "pilotage dashboard"), " and open the link that it prints."));

async function logIn(code) {
  history.replaceState(null, "", link(""));
  viewer = null;
  loginProblem = await request("POST", "/session", new Blob([code])).then(() => "", (e) => e.message);
}

// Returns how to draw the page, or throws if central did not answer.
async function load() {
  if (place().page === "login") await logIn(place().id);
  try {
    viewer ??= await get("/pages/viewer");
    const here = { ...place(), viewer };
    const page = pageAt(here);
    const data = await page.load(here);
    document.title = `${page.title}${here.id ? ` ${here.id}` : ""} · Pilotage`;
    return () => page.view(data, here);
  } catch (error) {
    if (!(error.status < 500)) throw error;
    if (error.status !== 401) return () => card(null, empty("Nothing to show", `${sentence(error.message)}.`));
    viewer = null;
    return loggedOut;
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++loads;
  const began = performance.now();
  const view = await load().catch((error) => error);
  if (mine !== loads) return;
  const rest = Math.min(LONGEST_REST_MS, REST * (performance.now() - began));
  if (!document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, rest));
  trouble.hidden = !(view instanceof Error);
  if (view instanceof Error) {
    patch(trouble, `Central does not answer (${view.message}). These figures are old; still trying.`);
    return;
  }
  const { path } = place();
  const moved = main.firstChild?.id !== `page:${path}`;
  draw = () => patch(main, h("div.page", { id: `page:${path}` }, view()));
  drawHeader();
  draw();
  if (moved && mine > 1) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

setTheme(localStorage.theme);
addEventListener("hashchange", refresh);
addEventListener("reload", refresh);
addEventListener("redraw", () => draw());
document.addEventListener("visibilitychange", refresh);
refresh();
