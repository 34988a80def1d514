"""A feed-forward network whose every weight is trained by a gradient solver."""
