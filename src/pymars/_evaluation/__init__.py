"""How far a fitted model can be trusted: its uncertainty, and its record on new rows."""
