"""What rms_norm and layer_norm share. Their designs and kernels come from the row-wise generator."""
