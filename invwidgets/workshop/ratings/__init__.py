"""The rating study, in which people judge some of the reference CNNs."""
