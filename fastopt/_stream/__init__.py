"""Fits a linear model to a stream of rows, in one pass and in bounded memory."""
