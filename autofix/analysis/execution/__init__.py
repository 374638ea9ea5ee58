"""The state of one run of the interpreter: its frames, its branches and the modules it loads."""
