"""What each PyTorch operation saves, aliases and writes, and the code that measures it.

That is easy to misremember and changes by release, so `operations.json` is measured, and a test
holds it against the installed torch. `make table` runs every function, method, operator, layer and
distribution on the samples that torch ships for its own tests, and on ours: once for each argument
that can need a gradient, on contiguous and on transposed inputs. A tensor counts as saved if
backward unpacks it, and as an alias if it shares a version counter.

An entry has *forms*, one for each set of tensor arguments and flags. Each fact holds `always`, for
`contiguous` inputs, or `sometimes`. The last can only give a warning.

The table is that of torch 2.13. On a later release, `python -m autofix.optable.generate` writes the
entries that differ to `changes-*.json`. For older ones, `make old-tables` replays the table's calls
and writes `saves-*.json`. Only saves are compared there. Views, dtypes, refused writes, and
operations that the release lacks are taken to be those of 2.13. DDP's broadcast of buffers was
measured with one rank on gloo.
"""
