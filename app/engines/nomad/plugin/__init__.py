"""A Nomad device plugin that serves Corral's device backends."""
