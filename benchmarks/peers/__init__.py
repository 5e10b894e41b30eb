"""The alternatives to sweeper that the benchmarks compare with. Only `launch` imports sweeper."""
