// Devices that are booked for a time.

import { listAll, call } from "./api.js";
import { clock, lastPart } from "./format.js";
import { act, ask, asText, asTime, button, confirm, numberField, poolField, textField, timeField } from "./forms.js";
import { ownerLabel, card, statePill, table } from "./parts.js";

export async function bookingsCard(me, pool) {
  const bookings = (await listAll("/v1/reservations", "reservations")).filter(
    (each) => each.state !== "EXPIRED" && (!pool || each.pool === pool),
  );
  const remove = (booking) =>
    confirm(
      `Delete booking ${lastPart(booking.name)}?`,
      "Delete the booking",
      "Its devices are open to everyone again.",
      () => call("DELETE", `/v1/${booking.name}`),
    );
  const columns = [
    ["Booking", (each) => lastPart(each.name)],
    ["State", (each) => statePill(each.state)],
    ["Pool", (each) => each.pool],
    ["For", (each) => (each.accounts.length ? each.accounts.map((name) => [ownerLabel(name), " "]) : "nobody")],
    ["In use", (each) => `${each.slotsInUse} of ${each.slots}`, "number"],
    ["From", (each) => clock(each.startTime), "number"],
    ["Until", (each) => clock(each.endTime), "number"],
    [
      "Actions",
      (each) => me.admin && button("Delete", `booking ${lastPart(each.name)}`, () => remove(each), "danger"),
      "actions",
    ],
  ];
  return (
    bookings.length > 0 &&
    card(
      "Bookings",
      null,
      table(columns, bookings, (each) => each.name),
    )
  );
}

export const bookButton = () => button("Book devices", null, () => act(book));

async function book() {
  const content = [
    textField("Name", "name", null, "deadline", { required: true }),
    poolField(await listAll("/v1/pools", "pools")),
    numberField("Devices", "slots", 1, { min: 1, required: true }),
    textField("Device model", "model", null, "any"),
    timeField("From", "startTime"),
    timeField("Until", "endTime", null, { required: true }),
    textField("For accounts", "accounts", null, "names; none keeps them empty"),
  ];
  ask("Book devices", "Book", content, (typed) => {
    const accounts = typed.accounts.split(/[\s,]+/).filter(Boolean);
    const booking = {
      pool: typed.pool,
      slots: +typed.slots,
      model: asText(typed.model),
      startTime: asTime(typed.startTime),
      endTime: asTime(typed.endTime),
      accounts,
    };
    return call("POST", "/v1/reservations", booking, { reservationId: typed.name });
  });
}
