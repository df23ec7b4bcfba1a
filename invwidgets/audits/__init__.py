"""The check over a suite of sweeps, alone or against a baseline."""
