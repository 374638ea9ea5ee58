"""Patch suggestions for pull requests.

Both revisions are copied to a scratch folder and analysed, and a finding is new if the base has no
counterpart, or only a warning. The head comes from git's objects and the base from undoing GitHub's
patches, so a shallow or sparse clone is enough. Only past the 3,000 files that GitHub lists must
the base branch be fetched.

One misplaced comment fails a whole review, so each is held against the diff's hunks. If GitHub
still rejects one, the review is sent again with every fix in its body. Findings that a full body
has no room for are counted, and the next run posts them.

A hidden marker names each posted finding by its file, function, write and save, never by its line.
A marker that the author of a fork's pull request posted does not count.
"""
