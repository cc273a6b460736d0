"""Where arithmetic runs: native code, threads and views of the data."""
