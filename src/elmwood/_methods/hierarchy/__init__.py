"""Layers that feed other layers: autoencoders, receptive fields and subnetworks."""
