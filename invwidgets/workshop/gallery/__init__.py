"""The gallery, which shows each model of a survey as a tile."""
