"""Personal agent keys, which people fetch with `custos login`."""
