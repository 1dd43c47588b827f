"""Measurements over all the rows, that both kinds of run share."""
