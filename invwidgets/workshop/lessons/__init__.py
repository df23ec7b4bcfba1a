"""The notebooks' samples, pictures and exercises."""
