// Accounts, their roles, quotas and tokens, and projects' quotas. Someone who is no admin sees their own.

import { listAll, call, path } from "./api.js";
import { h } from "./dom.js";
import { clock, lastPart } from "./format.js";
import {
  ask,
  asNumber,
  asText,
  button,
  checkField,
  confirm,
  numberField,
  onlyChanged,
  tell,
  textField,
} from "./forms.js";
import { ownerLabel, card, heading, pill, table, withQuery } from "./parts.js";

export async function render({ me, query }) {
  const chosen = (me.admin && query.tokens) || lastPart(me.name);
  const route = path("v1", "accounts", chosen, "tokens");
  const [accounts, projects, tokens] = await Promise.all([
    me.admin ? listAll("/v1/accounts", "accounts") : [me],
    listAll("/v1/projects", "projects"),
    listAll(route, "tokens"),
  ]);
  const remove = ({ name }) =>
    confirm(
      `Delete ${lastPart(name)}?`,
      "Delete the account",
      "Its tokens and roles go. Its finished jobs and its usage stay.",
      async () => {
        await call("DELETE", `/v1/${name}`);
        location.hash = "#/accounts";
      },
    );
  const accountColumns = [
    [
      "Account",
      (each) => [
        ownerLabel(lastPart(each.name)),
        " ",
        each.admin && pill("info", "Admin"),
        " ",
        each.disabled && pill("bad", "Disabled"),
      ],
    ],
    ["Unix user", (each) => each.osUser, "value"],
    [
      "Roles",
      (each) =>
        Object.entries(each.projects)
          .map(([project, role]) => `${role.toLowerCase()} of ${project}`)
          .join(", "),
      "note",
    ],
    ["Most devices", (each) => each.maxSlots, "number"],
    ["Most disk", (each) => each.maxDisk, "number"],
    [
      "Actions",
      (each) =>
        me.admin && [
          h(
            "a.target",
            { href: withQuery({ tokens: lastPart(each.name) }), "aria-label": `Tokens of ${lastPart(each.name)}` },
            "Tokens",
          ),
          button("Edit", lastPart(each.name), () => editAccount(each)),
          ![me.name, "accounts/admin"].includes(each.name) &&
            button("Delete", lastPart(each.name), () => remove(each), "danger"),
        ],
      "actions",
    ],
  ];
  const setQuota = ({ name, maxSlots }) =>
    ask(`Quota of ${lastPart(name)}`, "Save", numberField("Most devices at once", "maxSlots", maxSlots), (typed) =>
      call("PATCH", `/v1/${name}`, { maxSlots: asNumber(typed.maxSlots) }),
    );
  const projectColumns = [
    ["Project", ({ name }) => lastPart(name)],
    ["Most devices", ({ maxSlots }) => maxSlots ?? "no limit", "number"],
    [
      "Actions",
      (each) => me.admin && button("Edit", `project ${lastPart(each.name)}`, () => setQuota(each)),
      "actions",
    ],
  ];
  return [
    heading(
      me.admin ? "Accounts" : "Your account",
      me.admin && button("Add an account", null, () => editAccount(), "primary push"),
    ),
    h(
      "section.card",
      { "data-key": "accounts" },
      table(accountColumns, accounts, (each) => each.name),
    ),
    h(
      "div.pair",
      { "data-key": "more" },
      tokensCard(chosen, route, tokens),
      card(
        "Projects",
        null,
        projects.length ? table(projectColumns, projects, (each) => each.name) : h("p.quiet", "None yet."),
      ),
    ),
  ];
}

function editAccount(earlier = { projects: {} }) {
  const having = (role) =>
    Object.keys(earlier.projects)
      .filter((project) => earlier.projects[project] === role)
      .join(", ");
  const content = [
    !earlier.name && textField("Name", "name", null, null, { required: true }),
    textField("Unix user", "osUser", earlier.osUser),
    textField("Member of", "members", having("MEMBER"), "projects"),
    textField("Viewer of", "viewers", having("VIEWER"), "projects"),
    numberField("Most devices at once", "maxSlots", earlier.maxSlots),
    textField("Most disk", "maxDisk", earlier.maxDisk, "such as 500Gi"),
    textField("Mail address", "email", earlier.email),
    checkField("Admin: may do everything", "admin", earlier.admin),
    earlier.name &&
      checkField("Disabled: its tokens are refused, and its waiting work is held", "disabled", earlier.disabled),
  ];
  ask(earlier.name ? `Change ${lastPart(earlier.name)}` : "Add an account", "Save", content, (typed, hasChanged) => {
    const roles = (projects, role) =>
      projects
        .split(/[\s,]+/)
        .filter(Boolean)
        .map((project) => [project, role]);
    const settings = {
      osUser: asText(typed.osUser),
      maxSlots: asNumber(typed.maxSlots),
      maxDisk: asText(typed.maxDisk),
      email: asText(typed.email),
      admin: Boolean(typed.admin),
      disabled: Boolean(typed.disabled),
    };
    const changes = onlyChanged(settings, hasChanged);
    if (hasChanged("members") || hasChanged("viewers"))
      changes.projects = Object.fromEntries([...roles(typed.viewers, "VIEWER"), ...roles(typed.members, "MEMBER")]);
    if (!earlier.name) return call("POST", "/v1/accounts", changes, { accountId: typed.name });
    return (
      Object.keys(changes).length &&
      call("PATCH", `/v1/${earlier.name}`, changes, { updateMask: Object.keys(changes).join(",") })
    );
  });
}

function tokensCard(owner, route, tokens) {
  const create = () =>
    ask(
      `A token for ${owner}`,
      "Create",
      [textField("Description", "description", null, "laptop"), textField("Valid for", "ttl", null, "such as 30d")],
      async (typed) => {
        const { token } = await call("POST", route, { description: typed.description, ttl: asText(typed.ttl) });
        tell("The new token", h("p.quiet", "Copy it now. It is not shown again."), h("code.secret", token));
      },
    );
  const revoke = ({ name }) =>
    confirm(`Revoke ${lastPart(name)}?`, "Revoke the token", "Its sign-ins and download links end too.", () =>
      call("DELETE", `/v1/${name}`),
    );
  const columns = [
    ["Token", ({ name, description }) => [h("span.mono", lastPart(name)), " ", description], "words"],
    ["Made", ({ createTime }) => clock(createTime), "number"],
    ["Ends", ({ expireTime }) => (expireTime ? clock(expireTime) : "never"), "number"],
    ["Actions", (each) => button("Revoke", lastPart(each.name), () => revoke(each), "danger"), "actions"],
  ];
  return card(
    `Tokens of ${owner}`,
    button("Create a token", null, create, "push small"),
    tokens.length ? table(columns, tokens, (each) => each.name) : h("p.quiet", "None."),
  );
}
