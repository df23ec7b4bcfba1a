"""How alike two representations are: CKA, the CCA measures and Procrustes."""
