"""What a person's fix changes besides copies, and whether the runs bear each change out.

A codemod comes with a proof, and a person's fix with none. So both versions are put in a normal
form, in which copies, out-of-place spellings, fills and renamed variables vanish. Each difference
that is left needs the evidence that docs/verification.md lists. Every tensor that an unchanged line
computes in the first iterations must agree too, which shows a lost write in a term that has no
weight yet.

A training loop runs for only a few steps. So its repair is unverified if it brings in or drops a
call, a condition or a number other than by repeating one; recomputes a value without a part that it
had; moves a step past a statement that may act only in some iterations; or adds a cut of the graph
that the steps pass without.
"""
