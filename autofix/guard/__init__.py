"""Keeps the user's code from changing their files, and from outliving autofix.

`warden` and `cleanup` run in autofix's own Python, and the rest in the user's too.
"""

# In the folder of a warden, the number of its process.
PID_FILE = "warden.pid"
