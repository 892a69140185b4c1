"""Ranked alternatives to the selected formula: the front, the user's guesses and a catalogue of model families."""
