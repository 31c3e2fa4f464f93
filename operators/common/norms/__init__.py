"""What rms_norm and layer_norm share. The row-wise generator writes their designs and kernels."""
