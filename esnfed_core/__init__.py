"""Reservoirs, readouts, tables and models, for one machine."""
