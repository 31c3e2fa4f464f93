"""Operations and kernels in, verdict out: as data and for the terminal."""
