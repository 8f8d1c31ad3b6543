// Chooses the page by its address, and shows strangers the login form.

import { api, labsOf, post } from "./api.js";
import { el, empty, field, fill, form } from "./dom.js";

const PAGES = [
  { path: "", module: "browse", title: "Browse" },
  { path: "dashboard", module: "dashboard", title: "Dashboard" },
  { path: "embeddings", module: "embeddings", title: "Embeddings" },
  { path: "review", module: "review", title: "Review", role: "admin" },
  { path: "contribute", module: "contribute", title: "Contribute", role: "contributor" },
  { path: "access", module: "access", title: "Access", role: "viewer" },
  { path: "docs", module: "docs", title: "API" },
  { path: "episodes", module: "episode" },
];
const main = document.querySelector("main");
const page = PAGES.find(({ path }) => path === location.pathname.split("/")[1]);

function navigation(me) {
  const open = PAGES.filter(({ title, role }) => title && (!role || labsOf(me, role).length));
  const link = (to) => el("a", { href: `/${to.path}`, "aria-current": to === page && "page" }, to.title);
  const leave = async () => (await api("login", { method: "DELETE" }), location.assign("/"));
  const user = el(".user", el("span", me.name), el("button.quiet", { onclick: leave }, "Log out"));
  return [el("nav", open.map(link)), user];
}

function login() {
  const enter = async (body) => (await post("login", body), history.replaceState(null, "", location.href.split("#")[0]), location.reload());
  const token = el("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const hint = location.hash === "#expired" ? "That link is no longer valid. " : "";
  return el(
    ".panel.login",
    el("h1", "Log in"),
    el("p.muted", hint, "Paste the token from your lab's admin, or open the link that “egoverse web” printed."),
    form(enter, field("Token", token), el("button.primary", "Log in")),
  );
}

try {
  const [me, module] = await Promise.all([api("me"), import(`./${page.module}.js`)]);
  document.querySelector(".bar").append(...navigation(me));
  document.title = `${page.title ?? "Episode"} · EgoDB`;
  await module.default(main, me);
} catch (error) {
  fill(main, error.status === 401 ? login() : empty("This page cannot be shown", error.message));
}
