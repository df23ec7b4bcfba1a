"""Cases on real models, which develop and judge the verdict and the diagnosis."""
