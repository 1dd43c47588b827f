"""One step: a direction says which way, and a regulariser holds the penalties and bounds."""
