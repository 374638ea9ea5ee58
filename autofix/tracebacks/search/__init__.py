"""Search the failing program for the cause of its error, where reading alone finds none.

Whoever has the error knows that a bug exists. So every write that the program can reach starts as
a suspect, and a slice shows what may have made or saved its tensor. The message rules some out,
and the others get a weight: the product of how likely the write is to have run, and of how well
each piece of evidence fits. A weight of 1 is a perfect fit, and only ratios matter.
"""
