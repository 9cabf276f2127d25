// Accounts, their roles, quotas and tokens, and projects' quotas. Someone who is no admin sees their own.

import { call, listAll, path } from "./api.js";
import { confirmDialog, formDialog, messageDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { asNames, asNumber, asText, checkField, numberField, onlyChanged, textField } from "./fields.js";
import { clock, lastPart } from "./format.js";
import { button } from "./actions.js";
import { card, heading, ownerLabel, pill, untitledCard, withQuery } from "./parts.js";
import { byName, table } from "./table.js";

export async function render({ me, query }) {
  const tokenOwner = (me.admin && query.tokens) || lastPart(me.name);
  const [accounts, projects, tokens] = await Promise.all([
    me.admin ? listAll("/v1/accounts", "accounts") : [me],
    listAll("/v1/projects", "projects"),
    listAll(tokensRoute(tokenOwner), "tokens"),
  ]);
  return [
    heading(
      me.admin ? "Accounts" : "Your account",
      me.admin && button("Add an account", null, addAccount, "primary push"),
    ),
    accountsCard(me, accounts),
    h("div.pair", { "data-key": "more" }, tokensCard(tokenOwner, tokens), projectsCard(me, projects)),
  ];
}

// Accounts

function accountsCard(me, accounts) {
  const columns = [
    { label: "Account", cell: nameAndFlags },
    { label: "Unix user", kind: "value", cell: (account) => account.osUser },
    { label: "Roles", kind: "note", cell: describeRoles },
    { label: "Most devices", kind: "number", cell: (account) => account.maxSlots },
    { label: "Most disk", kind: "number", cell: (account) => account.maxDisk },
    { label: "Actions", kind: "actions", cell: (account) => me.admin && accountActions(me, account) },
  ];
  return untitledCard("accounts", table(columns, accounts, byName));
}

function nameAndFlags({ name, admin, disabled }) {
  return [ownerLabel(lastPart(name)), " ", admin && pill("info", "Admin"), " ", disabled && pill("bad", "Disabled")];
}

function describeRoles(account) {
  const roles = Object.entries(account.projects).map(([project, role]) => `${role.toLowerCase()} of ${project}`);
  return roles.join(", ");
}

function accountActions(me, account) {
  const name = lastPart(account.name);
  const isDeletable = account.name !== me.name && name !== "admin";
  return [
    h("a.target", { href: withQuery({ tokens: name }), "aria-label": `Tokens of ${name}` }, "Tokens"),
    button("Edit", name, () => editAccount(account)),
    isDeletable && button("Delete", name, () => deleteAccount(account), "danger"),
  ];
}

function addAccount() {
  formDialog({
    title: "Add an account",
    submitLabel: "Save",
    content: [textField({ label: "Name", name: "name", required: true }), accountFields({ projects: {} })],
    onSubmit: (typed, hasChanged) =>
      call("POST", "/v1/accounts", accountChanges(typed, hasChanged), { accountId: typed.name }),
  });
}

function editAccount(account) {
  const disabledField = checkField({
    label: "Disabled: its tokens are refused, and its waiting work is held",
    name: "disabled",
    checked: account.disabled,
  });
  formDialog({
    title: `Change ${lastPart(account.name)}`,
    submitLabel: "Save",
    content: [accountFields(account), disabledField],
    async onSubmit(typed, hasChanged) {
      const changes = accountChanges(typed, hasChanged);
      const updateMask = Object.keys(changes).join(",");
      if (updateMask) await call("PATCH", `/v1/${account.name}`, changes, { updateMask });
    },
  });
}

function accountFields(account) {
  const projects = Object.keys(account.projects);
  const projectsWith = (role) => projects.filter((project) => account.projects[project] === role).join(", ");
  return [
    textField({ label: "Unix user", name: "osUser", value: account.osUser }),
    textField({ label: "Member of", name: "members", value: projectsWith("MEMBER"), placeholder: "projects" }),
    textField({ label: "Viewer of", name: "viewers", value: projectsWith("VIEWER"), placeholder: "projects" }),
    numberField({ label: "Most devices at once", name: "maxSlots", value: account.maxSlots }),
    textField({ label: "Most disk", name: "maxDisk", value: account.maxDisk, placeholder: "such as 500Gi" }),
    textField({ label: "Mail address", name: "email", value: account.email }),
    checkField({ label: "Admin: may do everything", name: "admin", checked: account.admin }),
  ];
}

function accountChanges(typed, hasChanged) {
  const settings = {
    osUser: asText(typed.osUser),
    maxSlots: asNumber(typed.maxSlots),
    maxDisk: asText(typed.maxDisk),
    email: asText(typed.email),
    admin: Boolean(typed.admin),
    disabled: Boolean(typed.disabled),
  };
  const changes = onlyChanged(settings, hasChanged);
  if (hasChanged("members") || hasChanged("viewers")) {
    const asViewer = asNames(typed.viewers).map((project) => [project, "VIEWER"]);
    const asMember = asNames(typed.members).map((project) => [project, "MEMBER"]);
    changes.projects = Object.fromEntries([...asViewer, ...asMember]);
  }
  return changes;
}

function deleteAccount({ name }) {
  confirmDialog({
    title: `Delete ${lastPart(name)}?`,
    consequence: "Its tokens and roles go. Its finished jobs and its usage stay.",
    confirmLabel: "Delete the account",
    async onConfirm() {
      await call("DELETE", `/v1/${name}`);
      // The address may name the tokens of the account that has just gone.
      location.hash = "#/accounts";
    },
  });
}

// Tokens

const tokensRoute = (owner) => path("v1", "accounts", owner, "tokens");

function tokensCard(owner, tokens) {
  const revokeButton = (token) => button("Revoke", lastPart(token.name), () => revokeToken(token), "danger");
  const columns = [
    { label: "Token", kind: "words", cell: (token) => [h("span.mono", lastPart(token.name)), " ", token.description] },
    { label: "Made", kind: "number", cell: (token) => clock(token.createTime) },
    { label: "Ends", kind: "number", cell: (token) => (token.expireTime ? clock(token.expireTime) : "never") },
    { label: "Actions", kind: "actions", cell: revokeButton },
  ];
  return card(
    `Tokens of ${owner}`,
    button("Create a token", null, () => createToken(owner), "push small"),
    tokens.length ? table(columns, tokens, byName) : h("p.quiet", "None."),
  );
}

function createToken(owner) {
  formDialog({
    title: `A token for ${owner}`,
    submitLabel: "Create",
    content: [
      textField({ label: "Description", name: "description", placeholder: "laptop" }),
      textField({ label: "Valid for", name: "ttl", placeholder: "such as 30d" }),
    ],
    async onSubmit({ description, ttl }) {
      const { token } = await call("POST", tokensRoute(owner), { description, ttl: asText(ttl) });
      messageDialog("The new token", h("p.quiet", "Copy it now. It is not shown again."), h("code.secret", token));
    },
  });
}

function revokeToken({ name }) {
  confirmDialog({
    title: `Revoke ${lastPart(name)}?`,
    consequence: "Its sign-ins and download links end too.",
    confirmLabel: "Revoke the token",
    onConfirm: () => call("DELETE", `/v1/${name}`),
  });
}

// Projects

function projectsCard(me, projects) {
  const editButton = (project) => button("Edit", `project ${lastPart(project.name)}`, () => editQuota(project));
  const columns = [
    { label: "Project", cell: (project) => lastPart(project.name) },
    { label: "Most devices", kind: "number", cell: (project) => project.maxSlots ?? "no limit" },
    { label: "Actions", kind: "actions", cell: (project) => me.admin && editButton(project) },
  ];
  return card("Projects", null, projects.length ? table(columns, projects, byName) : h("p.quiet", "None yet."));
}

function editQuota(project) {
  formDialog({
    title: `Quota of ${lastPart(project.name)}`,
    submitLabel: "Save",
    content: numberField({ label: "Most devices at once", name: "maxSlots", value: project.maxSlots }),
    onSubmit: (typed) => call("PATCH", `/v1/${project.name}`, { maxSlots: asNumber(typed.maxSlots) }),
  });
}
