"""Pure functions from a plugin's message, in Flyte's form, to what it means for a job."""
