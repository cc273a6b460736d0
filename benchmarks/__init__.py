"""Times hingemix beside its peers and checks the answers. Run it as ``python -m benchmarks``."""

import os

# These pin OpenBLAS to narrower code, which slows the peers. They must go before NumPy loads.
for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)
