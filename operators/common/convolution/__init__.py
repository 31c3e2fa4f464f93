"""The family that conv1d, conv2d, conv3d and conv_transpose belong to."""
