"""Keeps the user's code from changing their files, and from outliving autofix.

An audit hook sees only what Python does, and native libraries write past it. So there are two
lines of defence. Writes by Python, torch, NumPy, safetensors, h5py and SQLite go to a throwaway
layer. Behind that, Landlock refuses any other write from Linux 6.2, and TCP from 6.7. Where there
is no Landlock, other native code may not be loaded. Landlock does not cover a file's mode, owner
and times, nor `/dev/shm`, which data loaders need. This is against accidents, and is no sandbox.

`warden` and `cleanup` run in autofix's own Python, and the rest in the user's too.
"""

# In the folder of a warden, the number of its process.
PID_FILE = "warden.pid"
