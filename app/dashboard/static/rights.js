// What the server would let a person do. It decides; these only keep pages from offering what it would refuse.

import { lastPart, projectOf } from "./format.js";

export const maySubmit = (me) => me.admin || Object.values(me.projects).includes("MEMBER");

// `work` is a job, a node or a queued resource: its resource `name`, and the `account` that made it.
export function owns(me, work) {
  const mayUseProject = me.admin || me.projects[projectOf(work.name)] === "MEMBER";
  return mayUseProject && lastPart(me.name) === work.account;
}

export const mayChange = (me, work) => me.admin || owns(me, work);
