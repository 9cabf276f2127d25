// Arithmetic on lists.

export const sum = (items, amountOf) => items.reduce((total, item) => total + amountOf(item), 0);

// Math.min(...values) overflows the stack on a long list.
export const minimum = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
export const maximum = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
