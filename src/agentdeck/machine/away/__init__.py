"""The side that starts agents on another machine, and reviews and lands their work here.

Each such agent has a stand-in here (`store/stand_ins.py`): a workspace with a branch and a snapshot store,
but no files and no sandbox. `exchange.py` feeds it, and the code for reviews and landings then takes it for
a stopped agent. All that the other machine answers is untrusted.
"""
