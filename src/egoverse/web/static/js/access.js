// Roles, tokens and the log of changes.

import { api, labsOf, may, post, ROLES } from "./api.js";
import { copyable, dialog, el, field, fill, form, options, panel, table } from "./dom.js";
import { moment } from "./format.js";

const named = ({ user_name: name }) => el("span", { title: name }, name);
const labName = (lab) => (lab === "*" ? "every lab" : lab);

function rolePanel(me, roles, redraw) {
  const set = async (body) => (await post("roles", body, "PUT"), redraw());
  const remove = (role) => confirm(`Take away the role of ${role.user_name} in ${labName(role.lab)}?`) && set({ ...role, role: null });
  const row = (role) => [named(role), labName(role.lab), role.role, may(me, "admin", role.lab) && el("button.quiet.danger", { onclick: () => remove(role) }, "Remove")];
  const labs = labsOf(me, "admin");
  const lab = labs.includes("*") ? el("input", { name: "lab", required: true, placeholder: "* for every lab" }) : el("select", { name: "lab" }, options(labs));
  const adder = form(set, el(".row.fields", field("User", el("input", { name: "user_name", required: true })), field("Lab", lab), field("Role", el("select", { name: "role" }, options(ROLES))), el("button.primary", "Set role")));
  return panel("Roles", el("p.muted", "Viewers see their lab's episodes and all published ones. Contributors also upload and edit. Admins also review, publish and manage users."), roles.length > 0 && table(["User", "Lab", "Role", "#"], roles.map(row)), labs.length > 0 && adder);
}

function tokenPanel(me, tokens, users, redraw) {
  async function issue(body) {
    const { token } = await post("tokens", body);
    dialog(`A token for ${body.user_name}`, el("p.muted", "It is shown only now. This link logs a browser in:"), copyable(`${location.origin}/login?token=${token}`),
      el("p.muted", "For the command line and Python:"), copyable(`export EGOVERSE_URL=${location.origin}\nexport EGOVERSE_TOKEN=${token}`));
    await redraw();
  }
  const revoke = async (id) => confirm("Revoke this token? Whoever uses it is logged out at once.") && (await api(`tokens/${id}`, { method: "DELETE" }), redraw());
  const row = (token) => [named(token), token.label || el("span.id", token.id), moment(token.created_at),
    token.revoked_at ? el("span.badge.bad", "revoked") : el("button.quiet.danger", { onclick: () => revoke(token.id) }, "Revoke")];
  const maker = form(issue, el(".row.fields", field("For", el("select", { name: "user_name" }, options(users, me.name))), field("Label", el("input", { name: "label", placeholder: "Such as phone" })), el("button.primary", "New token")));
  return panel("Tokens", el("p.muted", users.length ? "A token logs in to these pages and to the API. Only its hash is stored." : "Give somebody a role first."), tokens.length > 0 && table(["User", "Label", "Issued", "#"], tokens.map(row)), users.length > 0 && maker);
}

export default async function access(main, me) {
  async function redraw() {
    const [roles, tokens, log] = await Promise.all(["roles", "tokens", "log"].map((path) => api(path)));
    const users = [...new Set(roles.map((role) => role.user_name))];
    const changes = table(["When", "Who", "Did", "To", "Lab"], log.map((entry) => [moment(entry.created_at), entry.author, entry.action, entry.subject, labName(entry.lab)]));
    fill(main, el(".page.access", el("h1", "Access"), el(".pair", rolePanel(me, roles, redraw), tokenPanel(me, tokens, users, redraw)), log.length > 0 && panel("Latest changes", changes)));
  }
  await redraw();
}
