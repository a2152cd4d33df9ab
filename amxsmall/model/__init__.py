"""The network, its presets, decoding and model folders."""
