"""Keeps the workers' copies of the callbacks up to date with the trainer's objects. Nothing goes the other way.

A worker gets each callback with no attributes. Before every call, `CallbackSender` (`sender.py`) pickles each attribute
(`packing.py`) and finds those that have changed, and `CallbackReceiver` (`receiver.py`) sets them in the worker.

Comparing values is not enough: `self.armed = True` must reach a worker that has cleared the flag, though the trainer's
own value was True all along. So the sender also sees assignments (`attribute_watch.py`) and writes into containers
(`watched_containers.py`).
"""
