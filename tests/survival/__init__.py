"""A seeded campaign of faults against a busy server, and the checker that judges it from outside."""
