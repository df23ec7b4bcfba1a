"""The 600 reference CNNs that ship as a survey: their recipes, and people's ratings of them."""
