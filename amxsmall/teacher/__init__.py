"""Teachers for knowledge distillation: labels, synthetic text and states from a larger model."""
