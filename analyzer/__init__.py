"""Which layers of a Hugging Face model have AMD Ryzen AI NPU kernels."""
