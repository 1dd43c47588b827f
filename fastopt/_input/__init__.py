"""Checks what the user passes, and puts it in the one form that the rest works on."""
