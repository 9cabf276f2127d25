// Devices that are booked for a time. The API calls a booking a reservation.

import { call, listAll } from "./api.js";
import { confirmDialog, formDialog } from "./dialogs.js";
import { asNames, asText, asTime, numberField, poolField, textField, timeField } from "./fields.js";
import { clock, lastPart } from "./format.js";
import { act, button } from "./actions.js";
import { card, ownerLabel, statePill } from "./parts.js";
import { byName, table } from "./table.js";

// The current and coming bookings in `pool`, or in all pools. Null if there are none.
export async function bookingsCard(me, pool) {
  const reservations = await listAll("/v1/reservations", "reservations");
  const bookings = reservations.filter((booking) => booking.state !== "EXPIRED" && (!pool || booking.pool === pool));
  if (!bookings.length) return null;
  const columns = [
    { label: "Booking", cell: (booking) => lastPart(booking.name) },
    { label: "State", cell: (booking) => statePill(booking.state) },
    { label: "Pool", cell: (booking) => booking.pool },
    { label: "For", cell: bookedFor },
    { label: "In use", kind: "number", cell: (booking) => `${booking.slotsInUse} of ${booking.slots}` },
    { label: "From", kind: "number", cell: (booking) => clock(booking.startTime) },
    { label: "Until", kind: "number", cell: (booking) => clock(booking.endTime) },
    { label: "Actions", kind: "actions", cell: (booking) => me.admin && deleteButton(booking) },
  ];
  return card("Bookings", null, table(columns, bookings, byName));
}

const bookedFor = ({ accounts }) => (accounts.length ? accounts.map((name) => [ownerLabel(name), " "]) : "nobody");

function deleteButton({ name }) {
  const subject = `booking ${lastPart(name)}`;
  const confirmDelete = () =>
    confirmDialog({
      title: `Delete ${subject}?`,
      consequence: "Its devices are open to everyone again.",
      confirmLabel: "Delete the booking",
      onConfirm: () => call("DELETE", `/v1/${name}`),
    });
  return button("Delete", subject, confirmDelete, "danger");
}

export const bookButton = () => button("Book devices", null, () => act(openBookingForm));

async function openBookingForm() {
  const pools = await listAll("/v1/pools", "pools");
  formDialog({
    title: "Book devices",
    submitLabel: "Book",
    content: [
      textField({ label: "Name", name: "name", placeholder: "deadline", required: true }),
      poolField(pools),
      numberField({ label: "Devices", name: "slots", value: 1, min: 1, required: true }),
      textField({ label: "Device model", name: "model", placeholder: "any" }),
      timeField({ label: "From", name: "startTime" }),
      timeField({ label: "Until", name: "endTime", required: true }),
      textField({ label: "For accounts", name: "accounts", placeholder: "names; none keeps them empty" }),
    ],
    onSubmit: createBooking,
  });
}

function createBooking(typed) {
  const booking = {
    pool: typed.pool,
    slots: Number(typed.slots),
    model: asText(typed.model),
    startTime: asTime(typed.startTime),
    endTime: asTime(typed.endTime),
    accounts: asNames(typed.accounts),
  };
  return call("POST", "/v1/reservations", booking, { reservationId: typed.name });
}
