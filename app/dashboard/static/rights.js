// What the server would let a person do. It decides; these only keep pages from offering what it would refuse.

import { lastPart, projectOf } from "./format.js";

export const maySubmit = (me) => me.admin || Object.values(me.projects).includes("MEMBER");
export const owns = (me, { name, account }) =>
  lastPart(me.name) === account && (me.admin || me.projects[projectOf(name)] === "MEMBER");
export const mayChange = (me, work) => me.admin || owns(me, work);
